/* The first few of any number of names, for a message. Start with it zeroed. */
#ifndef MODEL_NAME_LIST_H
#define MODEL_NAME_LIST_H

#include <stdio.h>

enum { NAME_LIST_SHOWN = 3 };

struct name_list {
    char names[NAME_LIST_SHOWN][100];
    unsigned count;
    bool more;
};

/* Copies the start of `name`, unless the list has it already. */
void name_list_add(struct name_list *list, const char *name);

/* "'a', 'b', 'c', ...", with no control characters. */
void name_list_print(const struct name_list *list, FILE *stream);

#endif
