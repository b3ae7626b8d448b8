/* The tests that every device must pass. */
#ifndef TESTS_SUM_SUITE_H
#define TESTS_SUM_SUITE_H

#include "tests/unit/sum_trial.h"

/* Returns how many failed. */
int sum_suite_run(const char *name, trial_device *under_test);

#endif
