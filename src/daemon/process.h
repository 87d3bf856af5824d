/* What a process inherits, put in order. */
#pragma once

/* The standard descriptors, the limit on descriptors, the allocator and how signals are taken. */
void process_prepare(void);
