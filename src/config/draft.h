/* Settings that are being built from bindings, while each value can still be traced to its origin. */
#pragma once

#include "config/binding.h"
#include "config/value.h"

struct draft {
    struct reading *reading;
    struct settings *settings;
    struct binding *root;
    bool in_cluster; /* durable pools then grow while there is work, and no submission goes straight to a
                        thread */
};

/* The group's sections: of struct binding, each with its struct as `target`. */
static inline GPtrArray *draft_names(const struct draft *draft, enum group_id group)
{
    return ((struct binding *)draft->root->children->pdata[group])->children;
}

/* Of a group without names. */
static inline struct binding *draft_single(const struct draft *draft, enum group_id group)
{
    return draft_names(draft, group)->pdata[0];
}

/* Before draft_fill. `configured` is what the same properties gave without the declarations. */
void draft_bind_declarations(const struct draft *draft, const struct settings *configured,
                             const GPtrArray *declarations);
/* Gives every field its default and then its value. */
void draft_fill(struct draft *draft);
/* Works out the defaults that depend on other values, and checks values against each other. */
void draft_complete_types(struct draft *draft);
void draft_complete_executors(struct draft *draft);
void draft_complete_daemon(struct draft *draft);
/* After draft_complete_types. */
void draft_check_handlers(const struct draft *draft);
/* Fills `config->values`. */
void draft_list_values(const struct draft *draft);

bool is_set(const struct binding *section, const char *key);
/* The property behind the first of these keys that is set; failing that, the one that names the section. */
const struct config_property *setter(const struct binding *section, ...) G_GNUC_NULL_TERMINATED;
#define draft_refuse(draft, ...) refuse_property((draft)->reading, __VA_ARGS__)
#define draft_warn(draft, ...) warn_of_property((draft)->reading, __VA_ARGS__)
void draft_refuse_value(const struct draft *draft, const struct config_property *property,
                        const GError *error);
