/* The operations that only ask: info, ping and hello. */
#include <stdlib.h>
#include <string.h>

#include "common/error.h"
#include "service/observe/info.h"
#include "service/operations/operations.h"

static gpusum_status answer(struct request *request, const void *body, size_t size)
{
    request->ops->reply(request, &(struct reply){.body = body, .size = size});
    return GPUSUM_OK;
}

gpusum_status serve_info(struct operations *operations, struct request *request,
                         const struct wire_request *, gpusum_error *err)
{
    char *text = info_text(operations->config, operations->engine, operations->stats,
                           totals_json(&operations->totals.totals), request->ops->transport);
    if (!text)
        return FAIL(err, GPUSUM_BUSY, "the worker is out of memory");
    answer(request, text, strlen(text));
    free(text);
    return GPUSUM_OK;
}

gpusum_status serve_ping(struct operations *, struct request *request, const struct wire_request *,
                         gpusum_error *)
{
    return answer(request, "", 0);
}

gpusum_status serve_hello(struct operations *, struct request *request, const struct wire_request *,
                          gpusum_error *)
{
    struct wire_welcome welcome = {0};
    request->ops->welcome(request, &welcome);
    return answer(request, &welcome, sizeof welcome);
}
