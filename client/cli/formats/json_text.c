#include "client/cli/formats/json_text.h"

#include "common/error.h"

/* jansson needs over 100 bytes for a key or a value, however short its text, so limiting the text's
 * size does not limit memory. A matrix in a .safetensors header has 14 keys and values. */
enum { MAX_VALUES = 2000000 };

/* At least the number of keys and values in the JSON `text`. */
static size_t count_values(const char *text, size_t size)
{
    size_t values = 1;
    bool quoted = false;
    for (size_t i = 0; i < size; i++) {
        if (text[i] == '"')
            quoted = !quoted;
        else if (quoted)
            i += text[i] == '\\';
        else
            values += text[i] == ',' || text[i] == ':' || text[i] == '[' || text[i] == '{';
    }
    return values;
}

gpusum_status json_text_parse(json_t **root, const char *file, size_t start, size_t end,
                              const char *what, gpusum_error *err)
{
    *root = nullptr;
    if (count_values(file + start, end - start) > MAX_VALUES)
        return FAIL(err, GPUSUM_LIMIT, "%s has over %d JSON keys and values, which is the limit",
                    what, MAX_VALUES);
    json_error_t fault;
    *root = json_loadb(file + start, end - start, JSON_REJECT_DUPLICATES | JSON_ALLOW_NUL, &fault);
    if (!*root)
        return FAIL(err, GPUSUM_INVALID, "%s is damaged at byte %zu: %s", what,
                    start + (size_t)fault.position, fault.text);
    if (!json_is_object(*root))
        return FAIL(err, GPUSUM_INVALID, "%s is not a JSON object", what);
    return GPUSUM_OK;
}
