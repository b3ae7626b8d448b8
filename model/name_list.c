#include "model/name_list.h"

#include <string.h>

#include "common/error.h"

void name_list_add(struct name_list *list, const char *name)
{
    char shown[sizeof list->names[0]];
    snprintf(shown, sizeof shown, "%s", name);
    text_tame(shown);
    for (unsigned i = 0; i < list->count; i++)
        if (strcmp(list->names[i], shown) == 0)
            return;
    if (list->count < NAME_LIST_SHOWN)
        memcpy(list->names[list->count++], shown, sizeof shown);
    else
        list->more = true;
}

void name_list_print(const struct name_list *list, FILE *stream)
{
    for (unsigned i = 0; i < list->count; i++)
        fprintf(stream, "%s'%s'", i ? ", " : "", list->names[i]);
    if (list->more)
        fputs(", ...", stream);
}
