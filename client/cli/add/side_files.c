#include "client/cli/add/side_files.h"

#include <fnmatch.h>
#include <regex.h>
#include <stdlib.h>
#include <string.h>

#include "client/cli/add/input.h"
#include "client/cli/add/listing.h"
#include "client/cli/add/path.h"
#include "client/cli/memstream.h"
#include "common/error.h"

#define CONFIG "config.json"

/* Its second group is the type in which transformers loads the model. */
#define CONFIG_TYPE "\"(torch_)?dtype\"[[:space:]]*:[[:space:]]*\"(b?float(16|32|64))\""

static bool is_side_file(const char *folder, const char *name)
{
    static const char *const patterns[] = {
        "*.json",      "*.txt",   "*.yaml",  "*.yml",       "*.jinja",
        "*.py",        "*.md",    "*.spm",   "*.bpe",       "*.codes",
        "*.tiktoken",  "*.vocab", "*.model", "*.tokenizer", "tokenizer.model.*",
        "licen[cs]e*", "notice*"};
    bool known = false;
    for (size_t i = 0; i < COUNT_OF(patterns); i++)
        known |= fnmatch(patterns[i], name, FNM_CASEFOLD) == 0;
    if (!known || fnmatch("*.index.*json", name, 0) == 0)
        return false;
    /* A file that cannot be reached, such as a broken link, counts, so that its copy says why. */
    char *path = path_join(folder, name);
    bool is_folder = path && path_is_folder(path);
    free(path);
    return !is_folder;
}

static gpusum_status copy_bytes(const struct input *from, struct output *to, gpusum_error *err)
{
    char buffer[64 * KIB];
    const uint64_t size = (uint64_t)from->seen.st_size;
    for (uint64_t at = 0; at < size; at += sizeof buffer) {
        size_t bytes = MIN(size - at, sizeof buffer);
        if (input_read(from, buffer, at, bytes, GPUSUM_U8, err) ||
            output_write(to, buffer, at, bytes, err))
            return GPUSUM_SYSTEM;
    }
    return input_check_unchanged(from, err);
}

/* `name` is the file's path within both folders. */
static gpusum_status copy_file(const char *from, struct output_folder *to, const char *name,
                               gpusum_error *err)
{
    char *path = path_join(from, name);
    if (!path)
        return FAIL(err, GPUSUM_SYSTEM, "out of memory");
    struct input input;
    struct output output = {.fd = -1};
    gpusum_status status = input_open_plain(&input, path, err);
    if (!status)
        status = output_folder_open_file(to, &output, (uint64_t)input.seen.st_size, err);
    if (!status)
        status = copy_bytes(&input, &output, err);
    if (!status)
        status = output_folder_add_file(to, &output, name, err);
    output_close(&output);
    input_close(&input);
    free(path);
    return status;
}

/* Prints the config with `type` as its dtype. Parsing the JSON would change other text too. */
static bool print_retyped(const char *text, gpusum_type type, FILE *stream)
{
    regex_t pattern;
    if (regcomp(&pattern, CONFIG_TYPE, REG_EXTENDED) != 0)
        return false;
    for (regmatch_t found[3]; regexec(&pattern, text, COUNT_OF(found), found, 0) == 0;
         text += found[2].rm_eo)
        fprintf(stream, "%.*s%s", (int)found[2].rm_so, text, type_long_name(type).text);
    regfree(&pattern);
    return fputs(text, stream) != EOF;
}

static gpusum_status add_retyped(struct output_folder *to, const char *config, gpusum_type type,
                                 gpusum_error *err)
{
    char *text = nullptr;
    size_t size;
    FILE *stream = open_memstream(&text, &size);
    bool printed = stream && print_retyped(config, type, stream);
    gpusum_status status = memstream_close(stream, printed, err);
    if (!status)
        status = output_folder_add_text(to, CONFIG, text, size, err);
    free(text);
    return status;
}

static gpusum_status copy_config(const char *from, struct output_folder *to, gpusum_type type,
                                 gpusum_error *err)
{
    char *path = path_join(from, CONFIG), *config = nullptr;
    size_t size;
    gpusum_status status = path ? input_read_text(&config, &size, path, err)
                                : FAIL(err, GPUSUM_SYSTEM, "out of memory");
    if (!status)
        status = add_retyped(to, config, type, err);
    free(config);
    free(path);
    return status;
}

static gpusum_status copy_subfolder(const char *from, struct output_folder *to, const char *name,
                                    const struct listing *listing, gpusum_error *err)
{
    gpusum_status status = output_folder_add_subfolder(to, name, err);
    for (int i = 0; !status && i < listing->count; i++) {
        char inner[2 * (NAME_MAX + 1)];
        snprintf(inner, sizeof inner, "%s/%s", name, listing->entries[i]->d_name);
        status = copy_file(from, to, inner, err);
    }
    return status;
}

static gpusum_status copy_if_side_folder(const char *from, struct output_folder *to,
                                         const char *name, struct name_list *left_out,
                                         gpusum_error *err)
{
    char *path = path_join(from, name);
    if (!path)
        return FAIL(err, GPUSUM_SYSTEM, "out of memory");
    struct listing listing;
    bool wanted = listing_read(&listing, path, nullptr) == GPUSUM_OK && listing.count > 0;
    for (int i = 0; wanted && i < listing.count; i++)
        wanted = is_side_file(path, listing.entries[i]->d_name);
    if (!wanted && listing.count != 0)
        name_list_add(left_out, name);
    gpusum_status status = wanted ? copy_subfolder(from, to, name, &listing, err) : GPUSUM_OK;
    listing_free(&listing);
    free(path);
    return status;
}

static bool is_summed(const struct model_folder *folder, const char *name)
{
    for (unsigned i = 0; i < model_folder_shard_count(folder); i++)
        if (strcmp(name, model_folder_shard(folder, i)) == 0)
            return true;
    return strcmp(name, folder->entry) == 0;
}

gpusum_status side_files_copy(const struct model_folder *from, struct output_folder *to,
                              gpusum_type float_type, struct name_list *left_out, gpusum_error *err)
{
    struct listing listing;
    gpusum_status status = listing_read(&listing, from->path, err);
    for (int i = 0; !status && i < listing.count; i++) {
        const char *name = listing.entries[i]->d_name;
        if (is_summed(from, name))
            continue;
        if (!is_side_file(from->path, name))
            status = copy_if_side_folder(from->path, to, name, left_out, err);
        else if (float_type && strcmp(name, CONFIG) == 0)
            status = copy_config(from->path, to, float_type, err);
        else
            status = copy_file(from->path, to, name, err);
    }
    listing_free(&listing);
    return status;
}
