/*
 * YAML to flat properties. libyaml only reports events; aliases, merges, duplicate keys and every limit are
 * ours. Each document becomes a tree in which an alias shares its anchor's node, and the tree is then walked
 * with each visit counted, so that a small file cannot expand without bound. Scalars stay text.
 */
#include "config/source.h"

#include <string.h>
#include <yaml.h>

struct node {
    char *text;        /* of a scalar */
    bool plain;        /* a scalar without quotes or a tag */
    GPtrArray *keys;   /* of a mapping */
    GPtrArray *values; /* of a mapping or a sequence */
    yaml_mark_t mark;
};

struct parser {
    struct reading *reading;
    const char *path;
    const char *text;
    yaml_parser_t yaml;
    yaml_event_t event;
    GPtrArray *nodes;
    GHashTable *anchors;
};

static void node_free(void *data)
{
    struct node *node = data;
    g_free(node->text);
    g_clear_pointer(&node->keys, g_ptr_array_unref);
    g_clear_pointer(&node->values, g_ptr_array_unref);
    g_free(node);
}

static char *origin_of(const struct parser *parser, yaml_mark_t mark)
{
    return g_strdup_printf("%s:%zu:%zu", parser->path, mark.line + 1, mark.column + 1);
}

static bool refuse(struct parser *parser, yaml_mark_t mark, const char *message)
{
    g_autofree char *origin = origin_of(parser, mark);
    report_error(parser->reading, origin, NULL, "%s", message);
    return false;
}

static bool count_step(struct parser *parser, yaml_mark_t mark, size_t bytes)
{
    g_autofree char *origin = origin_of(parser, mark);
    return reading_count(parser->reading, origin, bytes);
}

/* The text at a mark, whose index counts characters. */
static const char *text_at(const struct parser *parser, yaml_mark_t mark)
{
    const char *at = parser->text;
    for (size_t i = 0; i < mark.index && *at; i++)
        at = g_utf8_next_char(at);
    return at;
}

static const char *syntax_hint(const struct parser *parser)
{
    const char *context = parser->yaml.context ? parser->yaml.context : "";
    const char *member = text_at(parser, parser->yaml.problem_mark);
    char found = *member;
    if (g_str_has_prefix(member, "```"))
        return "remove the lines of ``` that came with the example";
    if (found == '\t')
        return "indent with spaces, not tabs";
    if (g_regex_match_simple("(:\u00a0|^ *\u00a0)", parser->text, G_REGEX_MULTILINE, 0))
        return "the file has a no-break space after a colon or as indentation; use plain spaces";
    if (found == '@')
        return "put a value that starts with @ in quotes, or let the build replace a token such as @name@";
    if (strstr(context, "alias") || strstr(context, "anchor") || found == '%' || found == '`')
        return "put a value that starts with *, &, % or ` in quotes";
    if (strstr(parser->yaml.problem, "escape") || strstr(parser->yaml.problem, "hexdecimal"))
        return "write \\\\ for a backslash, or use single quotes";
    if (strstr(context, "quoted"))
        return "close the quotes";
    if (strstr(context, "flow"))
        return "close each [ and {, and between them put a value that holds ${...} or a comma in quotes";
    return "check the indentation and the space after each colon, and put a value that holds \": \" in "
           "quotes";
}

static bool refuse_syntax(struct parser *parser)
{
    const yaml_parser_t *yaml = &parser->yaml;
    if (yaml->error == YAML_READER_ERROR) {
        yaml_mark_t mark = {0};
        for (size_t i = 0; i < yaml->problem_offset && parser->text[i]; i++)
            mark.line += parser->text[i] == '\n';
        return refuse(parser, mark, "this line holds a control character; remove it");
    }
    g_autofree char *message = yaml->context
                                   ? g_strdup_printf("%s %s from line %zu; %s", yaml->problem, yaml->context,
                                                     yaml->context_mark.line + 1, syntax_hint(parser))
                                   : g_strdup_printf("%s; %s", yaml->problem, syntax_hint(parser));
    return refuse(parser, yaml->problem_mark, message);
}

static bool advance(struct parser *parser)
{
    yaml_event_delete(&parser->event);
    return yaml_parser_parse(&parser->yaml, &parser->event) || refuse_syntax(parser);
}

static bool check_depth(struct parser *parser, yaml_mark_t mark, int depth)
{
    return depth <= NESTING_MAX || refuse(parser, mark, "this is nested too deeply; keep to 64 levels");
}

static bool check_tag(struct parser *parser, const yaml_char_t *tag)
{
    static const char *const known[] = {
        "!",           YAML_STR_TAG, YAML_INT_TAG, YAML_FLOAT_TAG,     YAML_BOOL_TAG,
        YAML_NULL_TAG, YAML_SEQ_TAG, YAML_MAP_TAG, YAML_TIMESTAMP_TAG, NULL};
    return !tag || g_strv_contains(known, (const char *)tag) ||
           refuse(parser, parser->event.start_mark,
                  "this tag is not known; put a value that starts with ! in quotes");
}

static struct node *read_node(struct parser *parser, int depth);

static bool read_sequence(struct parser *parser, struct node *node, int depth)
{
    node->values = g_ptr_array_new();
    while (advance(parser)) {
        if (parser->event.type == YAML_SEQUENCE_END_EVENT)
            return true;
        struct node *item = read_node(parser, depth + 1);
        if (!item)
            break;
        g_ptr_array_add(node->values, item);
    }
    return false;
}

static void add_pair(struct node *node, GHashTable *seen, struct node *key, struct node *value)
{
    g_hash_table_insert(seen, key->text, key);
    g_ptr_array_add(node->keys, key);
    g_ptr_array_add(node->values, value);
}

/* `<<`: a mapping's own keys win, and then the first merged mapping that has the key. */
static bool merge(struct parser *parser, struct node *node, GHashTable *seen, struct node *merged)
{
    bool several = merged->values && !merged->keys;
    for (unsigned i = 0; i < (several ? merged->values->len : 1); i++) {
        const struct node *from = several ? merged->values->pdata[i] : merged;
        if (!from->keys || !from->values)
            return refuse(parser, node->mark, "<< is not given a mapping; write <<: *name");
        for (unsigned k = 0; k < from->keys->len; k++) {
            struct node *key = from->keys->pdata[k];
            if (!count_step(parser, node->mark, strlen(key->text)))
                return false;
            if (!g_hash_table_contains(seen, key->text))
                add_pair(node, seen, key, from->values->pdata[k]);
        }
    }
    return true;
}

static bool read_mapping(struct parser *parser, struct node *node, int depth)
{
    g_autoptr(GHashTable) seen = g_hash_table_new(g_str_hash, g_str_equal);
    g_autoptr(GPtrArray) merges = g_ptr_array_new();
    node->keys = g_ptr_array_new();
    node->values = g_ptr_array_new();
    for (;;) {
        if (!advance(parser))
            return false;
        if (parser->event.type == YAML_MAPPING_END_EVENT)
            break;
        struct node *key = read_node(parser, depth + 1);
        struct node *value = key && advance(parser) ? read_node(parser, depth + 1) : NULL;
        if (!value)
            return false;
        if (!key->text)
            return refuse(parser, key->mark, "a key is not text; put one that starts with [ or { in quotes");
        const struct node *earlier = g_hash_table_lookup(seen, key->text);
        if (earlier) {
            g_autofree char *origin = origin_of(parser, key->mark);
            report_error(parser->reading, origin, key->text,
                         "this key is a duplicate of the one on line %zu; join the two, or put a line --- "
                         "between them",
                         earlier->mark.line + 1);
        } else if (key->plain && g_str_equal(key->text, "<<")) {
            g_ptr_array_add(merges, value);
        } else {
            add_pair(node, seen, key, value);
        }
    }
    for (unsigned i = 0; i < merges->len; i++)
        if (!merge(parser, node, seen, merges->pdata[i]))
            return false;
    return true;
}

static bool read_scalar(struct parser *parser, struct node *node)
{
    const yaml_event_t *event = &parser->event;
    node->text = g_strdup((const char *)event->data.scalar.value);
    node->plain = event->data.scalar.plain_implicit;
    return strlen(node->text) == event->data.scalar.length ||
           refuse(parser, node->mark, "this text holds a NUL character; remove it");
}

/* Starts at the node's first event and ends at its last. NULL after an error. */
static struct node *read_node(struct parser *parser, int depth)
{
    const yaml_event_t *event = &parser->event;
    if (!check_depth(parser, event->start_mark, depth))
        return NULL;
    if (event->type == YAML_ALIAS_EVENT) {
        struct node *node = g_hash_table_lookup(parser->anchors, event->data.alias.anchor);
        if (!node)
            refuse(parser, event->start_mark,
                   "this alias names no anchor that is complete above it; put a value that starts with * in "
                   "quotes");
        return node && count_step(parser, event->start_mark, node->text ? strlen(node->text) : 0) ? node
                                                                                                  : NULL;
    }

    struct node *node = g_new0(struct node, 1);
    node->mark = event->start_mark;
    g_ptr_array_add(parser->nodes, node);
    /* The events of all three kinds of node begin with an anchor and a tag. */
    g_autofree char *anchor = g_strdup((const char *)event->data.scalar.anchor);
    if (!count_step(parser, node->mark, 0) || !check_tag(parser, event->data.scalar.tag))
        return NULL;
    bool complete = event->type == YAML_SCALAR_EVENT          ? read_scalar(parser, node)
                    : event->type == YAML_MAPPING_START_EVENT ? read_mapping(parser, node, depth)
                                                              : read_sequence(parser, node, depth);
    if (complete && anchor)
        g_hash_table_insert(parser->anchors, g_steal_pointer(&anchor), node);
    return complete ? node : NULL;
}

static bool is_null(const struct node *node)
{
    static const char *const spellings[] = {"", "~", "null", "Null", "NULL", NULL};
    return node->plain && g_strv_contains(spellings, node->text);
}

static bool flatten(struct parser *parser, struct config_source *source, const struct node *node,
                    GString *key, yaml_mark_t mark, int depth)
{
    if (!node->values || !node->values->len) {
        g_autofree char *origin = origin_of(parser, mark);
        /* In a list, such as a command, ~ and null are words like any other. */
        bool item = key->len && key->str[key->len - 1] == ']';
        const char *value = node->text && (item || !is_null(node)) ? node->text : "";
        struct config_property *property = source_add(parser->reading, source, key->str, value, origin);
        if (property)
            property->empty_collection = !node->text;
        return property;
    }
    if (!check_depth(parser, mark, depth) || !count_step(parser, mark, key->len))
        return false;
    size_t length = key->len;
    for (unsigned i = 0; i < node->values->len; i++) {
        const struct node *value = node->values->pdata[i];
        const struct node *name = node->keys ? node->keys->pdata[i] : NULL;
        if (name)
            g_string_append_printf(key, "%s%s", length && *name->text != '[' ? "." : "", name->text);
        else
            g_string_append_printf(key, "[%u]", i);
        if (!flatten(parser, source, value, key, name ? name->mark : value->mark, depth + 1))
            return false;
        g_string_truncate(key, length);
    }
    return true;
}

static bool read_document(struct parser *parser, GPtrArray *documents)
{
    g_hash_table_remove_all(parser->anchors);
    const struct node *root = advance(parser) ? read_node(parser, 0) : NULL;
    if (!root || !advance(parser))
        return false;
    if (is_null(root) || (root->keys && !root->keys->len))
        return true;
    if (!root->keys)
        return refuse(parser, root->mark,
                      "this is not a key with a value; write \"key: value\", with the space");
    struct config_source *source = source_new(parser->reading, SOURCE_FILE, parser->path);
    g_ptr_array_add(documents, source);
    g_autoptr(GString) key = g_string_new(NULL);
    return flatten(parser, source, root, key, root->mark, 0);
}

/* libyaml takes a tab on an otherwise empty line for indentation. */
static char *untab_empty_lines(const char *text)
{
    char *copy = g_strdup(text);
    for (char *line = copy; *line; line += strspn(line, "\r\n")) {
        size_t length = strcspn(line, "\r\n");
        if (strspn(line, " \t") == length)
            memset(line, ' ', length);
        line += length;
    }
    return copy;
}

void read_yaml(struct reading *reading, const char *path, const char *written, GPtrArray *documents)
{
    g_autofree char *text = untab_empty_lines(written);
    g_autoptr(GPtrArray) nodes = g_ptr_array_new_with_free_func(node_free);
    g_autoptr(GHashTable) anchors = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    struct parser parser = {
        .reading = reading, .path = path, .text = text, .nodes = nodes, .anchors = anchors};
    INVARIANT(yaml_parser_initialize(&parser.yaml));
    yaml_parser_set_input_string(&parser.yaml, (const unsigned char *)text, strlen(text));
    while (advance(&parser) && parser.event.type != YAML_STREAM_END_EVENT)
        if (parser.event.type == YAML_DOCUMENT_START_EVENT && !read_document(&parser, documents))
            break;
    yaml_event_delete(&parser.event);
    yaml_parser_delete(&parser.yaml);
}
