/* gpu-sum keygen: makes a CURVE key pair. */
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include <zmq.h>

#include "client/cli/cli.h"
#include "common/error.h"
#include "protocol/keyfile.h"

static gpusum_status write_pair(const char *name, gpusum_error *err)
{
    char secret_path[PATH_MAX], public_path[PATH_MAX];
    if (snprintf(secret_path, PATH_MAX, "%s.key", name) >= PATH_MAX ||
        snprintf(public_path, PATH_MAX, "%s.pub", name) >= PATH_MAX)
        return FAIL(err, GPUSUM_INVALID, "the name is too long for a path");

    struct key secret, public;
    if (zmq_curve_keypair(public.z85, secret.z85) != 0)
        return FAIL(err, GPUSUM_SYSTEM, "libzmq cannot make CURVE keys: %s", zmq_strerror(errno));

    gpusum_status status = keyfile_write(secret_path, KEY_SECRET, &secret, err);
    explicit_bzero(&secret, sizeof secret);
    if (status)
        return status;
    status = keyfile_write(public_path, KEY_PUBLIC, &public, err);
    if (status)
        unlink(secret_path);
    else
        fprintf(stderr, "Wrote %s, to keep secret, and %s, to give to the other side.\n",
                secret_path, public_path);
    return status;
}

static error_t parse_argument(int key, char *arg, struct argp_state *state)
{
    char **name = state->input;
    switch (key) {
    case ARGP_KEY_ARG:
        if (*name)
            return ARGP_ERR_UNKNOWN;
        if (!*basename(arg))
            argp_error(state, "NAME needs a file name, such as worker or keys/worker");
        *name = arg;
        return 0;
    case ARGP_KEY_NO_ARGS:
        argp_error(state, "give a NAME for the key files, such as worker");
        return EINVAL;
    default:
        return ARGP_ERR_UNKNOWN;
    }
}

int command_keygen(int argc, char **argv)
{
    static const struct argp argp = {
        .parser = parse_argument,
        .args_doc = "NAME",
        .doc = "Write a new secret key to NAME.key and its public key to NAME.pub.\v"
               "Only their owner can read the files. Existing files are never replaced.",
    };
    char *name = nullptr;
    if (argp_parse(&argp, argc, argv, 0, nullptr, &name) || !name)
        return EXIT_FAILURE;
    gpusum_error err;
    return cli_finish(write_pair(name, &err), &err);
}
