/* Unpacks a request's gzip body, in slices between which the loop does other work. */
#pragma once

struct http_request;

/*
 * Replaces the request's body by its content, within the same limits, or sets the request's refusal. Then
 * calls `done`, which for a small body is before it returns.
 */
void gzip_unpack_body(struct http_request *request, void (*done)(struct http_request *));
