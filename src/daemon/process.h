/* What a process inherits, put in order. */
#pragma once

/* Opens missing standard descriptors, raises the limit on descriptors and sets how signals are taken. */
void process_prepare(void);
