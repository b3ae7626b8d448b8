/* What the caller can do. Each scene takes the rest of the command line. */
#ifndef TESTS_PROGRAMS_GPU_CALLER_SCENES_H
#define TESTS_PROGRAMS_GPU_CALLER_SCENES_H

#include <stdatomic.h>

/* SIGUSR1 sets it, and the end of an order clears it. */
extern atomic_bool interrupted;

/* Prints `saying`, and waits while the test has its turn. */
void await_line(const char *saying);

void sums(char **places);
void totals(char **places);
void all_reduce(char **arguments);
void rules(char **arguments);
void twice(char **arguments);
void for_ever(char **places);
void threads(char **arguments);
void orders(char **arguments);

#endif
