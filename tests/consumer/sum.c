/* Uses an installed libgpusum, as C and as C++. */
#include <stdio.h>

#include <gpusum.h>

enum { COUNT = 1000003 };

static int32_t a[COUNT], b[COUNT], out[COUNT];

int main(int argc, char **argv)
{
    if (argc != 2)
        return 2;
    for (int i = 0; i < COUNT; i++) {
        a[i] = i;
        b[i] = 7 - 3 * i;
    }

    gpusum_client *client = NULL;
    gpusum_error err;
    if (gpusum_connect(&client, argv[1], NULL, &err) ||
        gpusum_add(client, GPUSUM_I32, a, b, out, COUNT, &err)) {
        fprintf(stderr, "%s\n", err.message);
        return 1;
    }
    gpusum_close(client);

    int wrong = 0;
    for (int i = 0; i < COUNT; i++)
        wrong += out[i] != 7 - 2 * i;
    printf("%d sums, %d wrong\n", COUNT, wrong);
    return wrong != 0;
}
