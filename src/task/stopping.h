/* The graceful stop. */
#pragma once

/* Call it when a task has moved: the stop may be complete. */
void stopping_check(void);
