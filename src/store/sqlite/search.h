/* The backend's methods that search. */
#pragma once

#include "store/backend.h"

bool sqlite_scan(struct backend *backend, struct scan *scan, GError **error);
bool sqlite_count(struct backend *backend, const struct count_request *request, struct tally *tally,
                  GError **error);
bool sqlite_read_previews(struct backend *backend, GPtrArray *records, GError **error);
