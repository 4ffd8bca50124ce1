/* The operations are those that Python's pickletools module describes. */
#include "client/cli/formats/pickle.h"

#include <string.h>

#include "proto/limits.h"

enum action {
    UNKNOWN,
    SKIP,
    PUSH_OTHER,
    PUSH_NONE,
    PUSH_UNSIGNED,
    PUSH_SIGNED,
    PUSH_TEXT,
    PUSH_GLOBAL,
    MARK,
    DROP,
    CALL,
    TUPLE,
    SET_ITEMS,
    BUILD,
    PERSISTENT_ID,
    MEMO_ADD,
    MEMO_PUT,
    MEMO_GET,
    STOP,
};

enum {
    PROTOCOL_OPCODE = 0x80,
    TO_MARK = UINT8_MAX,
};

static const struct operation {
    enum action action;
    uint8_t popped; /* from the stack, or TO_MARK */
    uint8_t argument_bytes;
    bool has_payload; /* whose length the argument is */
} operations[UINT8_MAX + 1] = {
    [PROTOCOL_OPCODE] = {SKIP, 0, 1},
    [0x95] = {SKIP, 0, 8}, /* a frame */
    ['N'] = {PUSH_NONE},
    [0x88] = {PUSH_OTHER}, /* True */
    [0x89] = {PUSH_OTHER}, /* False */
    [']'] = {PUSH_OTHER},
    ['}'] = {PUSH_OTHER},
    [0x8f] = {PUSH_OTHER}, /* a set */
    ['G'] = {PUSH_OTHER, 0, 8},
    ['C'] = {PUSH_OTHER, 0, 1, true},
    ['B'] = {PUSH_OTHER, 0, 4, true},
    [0x8e] = {PUSH_OTHER, 0, 8, true}, /* bytes */
    [0x96] = {PUSH_OTHER, 0, 8, true}, /* a bytearray */
    [0x8b] = {PUSH_OTHER, 0, 4, true}, /* a huge integer */
    ['K'] = {PUSH_UNSIGNED, 0, 1},
    ['M'] = {PUSH_UNSIGNED, 0, 2},
    ['J'] = {PUSH_SIGNED, 0, 4},
    [0x8a] = {PUSH_SIGNED, 0, 1, true},
    [0x8c] = {PUSH_TEXT, 0, 1, true},
    ['X'] = {PUSH_TEXT, 0, 4, true},
    [0x8d] = {PUSH_TEXT, 0, 8, true},
    ['c'] = {PUSH_GLOBAL},
    ['('] = {MARK},
    ['0'] = {DROP, 1},
    ['1'] = {DROP, TO_MARK},
    ['a'] = {DROP, 1},        /* into a list */
    ['e'] = {DROP, TO_MARK},  /* into a list */
    [0x90] = {DROP, TO_MARK}, /* into a set */
    ['R'] = {CALL, 2},
    [0x81] = {CALL, 2},       /* a new object */
    [0x92] = {CALL, 3},       /* the same, with keywords */
    [0x93] = {CALL, 2},       /* a global */
    [0x91] = {CALL, TO_MARK}, /* a frozenset */
    [')'] = {TUPLE},
    [0x85] = {TUPLE, 1},
    [0x86] = {TUPLE, 2},
    [0x87] = {TUPLE, 3},
    ['t'] = {TUPLE, TO_MARK},
    ['s'] = {SET_ITEMS, 2},
    ['u'] = {SET_ITEMS, TO_MARK},
    ['b'] = {BUILD, 1},
    ['Q'] = {PERSISTENT_ID, 1},
    [0x94] = {MEMO_ADD},
    ['q'] = {MEMO_PUT, 0, 1},
    ['r'] = {MEMO_PUT, 0, 4},
    ['h'] = {MEMO_GET, 0, 1},
    ['j'] = {MEMO_GET, 0, 4},
    ['.'] = {STOP, 1},
};

/*
 * An operation pushes one value at most, and each item uses up one that was pushed. So every array
 * needs only as many places as there are operations.
 */
struct machine {
    struct pickle *pickle;
    const uint8_t *at, *end;
    size_t capacity, value_count, item_count, memo_count, depth;
    struct pickle_value **stack; /* NULL is a mark */
    struct pickle_value **memo;
};

struct operands {
    uint64_t argument;
    const uint8_t *bytes; /* of the payload, or else of the argument */
    uint64_t size;
    struct pickle_value **popped;
    size_t popped_count;
};

static bool advance(struct machine *machine, uint64_t size, struct operands *operands)
{
    if (size > (uint64_t)(machine->end - machine->at)) {
        machine->pickle->is_truncated = true;
        return false;
    }
    operands->bytes = machine->at;
    operands->size = size;
    machine->at += size;
    return true;
}

static bool skip_line(struct machine *machine)
{
    size_t left = (size_t)(machine->end - machine->at);
    const uint8_t *newline = memchr(machine->at, '\n', left);
    return advance(machine, (newline ? (size_t)(newline - machine->at) : left) + 1,
                   &(struct operands){0});
}

static bool pop(struct machine *machine, size_t wanted, struct operands *operands)
{
    size_t count = 0;
    bool to_mark = wanted == TO_MARK;
    while ((to_mark || count < wanted) && count < machine->depth &&
           machine->stack[machine->depth - count - 1])
        count++;
    if (to_mark ? count == machine->depth : count < wanted)
        return false;
    operands->popped = machine->stack + machine->depth - count;
    operands->popped_count = count;
    machine->depth -= count + to_mark;
    return true;
}

static bool push(struct machine *machine, struct pickle_value value)
{
    struct pickle_value *place = &machine->pickle->values[machine->value_count++];
    *place = value;
    machine->stack[machine->depth++] = place;
    return true;
}

static void add_item(struct machine *machine, const struct pickle_item **items,
                     const struct pickle_value *key, const struct pickle_value *value)
{
    struct pickle_item *item = &machine->pickle->items[machine->item_count++];
    *item = (struct pickle_item){key, value, *items};
    *items = item;
}

/* Counts are all that matter here. */
static struct pickle_value read_signed(const struct operands *operands)
{
    size_t size = operands->size;
    if (size > sizeof(int64_t) || (size > 0 && operands->bytes[size - 1] > INT8_MAX))
        return (struct pickle_value){0};
    return (struct pickle_value){PICKLE_NUMBER, (int64_t)input_decode(operands->bytes, size)};
}

/* The actions on the value that is left on top. */
static bool execute_on_top(struct machine *machine, struct pickle_value *top, enum action action,
                           const struct operands *operands)
{
    if (action == SET_ITEMS) {
        for (size_t i = 0; i + 1 < operands->popped_count; i += 2)
            add_item(machine, &top->items, operands->popped[i], operands->popped[i + 1]);
    } else if (action == BUILD) {
        top->items = top->items ? top->items : pickle_items(operands->popped[0]);
    } else {
        /* Python numbers them in order. */
        if (action == MEMO_PUT && operands->argument != machine->memo_count)
            return false;
        machine->memo[machine->memo_count++] = top;
    }
    return true;
}

static bool execute(struct machine *machine, enum action action, const struct operands *operands)
{
    struct pickle_value value = {0};
    struct pickle_value *top = machine->depth ? machine->stack[machine->depth - 1] : NULL;
    switch (action) {
    case UNKNOWN:
        return false;
    case SKIP:
    case DROP:
        return true;
    case PUSH_OTHER:
    case CALL:
        return push(machine, value);
    case PUSH_NONE:
        return push(machine, (struct pickle_value){PICKLE_NONE});
    case PUSH_UNSIGNED:
        return push(machine, (struct pickle_value){PICKLE_NUMBER, (int64_t)operands->argument});
    case PUSH_SIGNED:
        return push(machine, read_signed(operands));
    case PUSH_TEXT:
        return push(machine, (struct pickle_value){PICKLE_TEXT, (int64_t)operands->size,
                                                   (const char *)operands->bytes});
    case PUSH_GLOBAL: {
        bool has_module = skip_line(machine);
        return has_module && skip_line(machine) && push(machine, value);
    }
    case MARK:
        machine->stack[machine->depth++] = NULL;
        return true;
    case TUPLE:
        for (size_t i = operands->popped_count; i-- > 0;)
            add_item(machine, &value.items, NULL, operands->popped[i]);
        return push(machine, value);
    case PERSISTENT_ID:
        add_item(machine, &machine->pickle->persistent_ids, NULL, operands->popped[0]);
        return push(machine, value);
    case MEMO_GET:
        top = operands->argument < machine->memo_count ? machine->memo[operands->argument] : NULL;
        machine->stack[machine->depth++] = top;
        return top != NULL;
    case STOP:
        machine->pickle->root = operands->popped[0];
        return false;
    default:
        return top && execute_on_top(machine, top, action, operands);
    }
}

/* False once there is nothing more to do. */
static bool step(struct machine *machine)
{
    struct operands operands;
    if (!advance(machine, 1, &operands))
        return false;
    const struct operation *operation = &operations[*operands.bytes];
    if (!advance(machine, operation->argument_bytes, &operands))
        return false;
    operands.argument = input_decode(operands.bytes, operands.size);
    return (!operation->has_payload || advance(machine, operands.argument, &operands)) &&
           pop(machine, operation->popped, &operands) &&
           execute(machine, operation->action, &operands);
}

struct pickle pickle_parse(void *bytes, uint64_t size)
{
    struct pickle pickle = {.bytes = bytes};
    if (!bytes || size == 0 || *pickle.bytes != PROTOCOL_OPCODE)
        return pickle;
    size_t capacity = size < LIMIT_PICKLE_OPERATIONS ? size + 1 : LIMIT_PICKLE_OPERATIONS;
    scoped_memory struct pickle_value **stack = calloc(capacity, sizeof(struct pickle_value *));
    scoped_memory struct pickle_value **memo = calloc(capacity, sizeof(struct pickle_value *));
    pickle.values = calloc(capacity, sizeof *pickle.values);
    pickle.items = calloc(capacity, sizeof *pickle.items);
    struct machine machine = {&pickle,  pickle.bytes,   pickle.bytes + size,
                              capacity, .stack = stack, .memo = memo};
    bool has_more = stack && memo && pickle.values && pickle.items;
    for (size_t i = 0; i < capacity && has_more; i++)
        has_more = step(&machine);
    return pickle;
}

struct pickle pickle_read(const struct input *input)
{
    bool begins = input_number(input, 0, 1) == PROTOCOL_OPCODE;
    return pickle_parse(begins ? input_load(input, 0, input->size) : NULL, input->size);
}

void pickle_clear(struct pickle *pickle)
{
    free(pickle->bytes);
    free(pickle->values);
    free(pickle->items);
    *pickle = (struct pickle){0};
}

const struct pickle_item *pickle_items(const struct pickle_value *value)
{
    return value ? value->items : NULL;
}

const struct pickle_value *pickle_get(const struct pickle_value *dict, const char *key)
{
    size_t length = strlen(key);
    for (const struct pickle_item *item = pickle_items(dict); item; item = item->next)
        if (item->key && item->key->kind == PICKLE_TEXT && (size_t)item->key->number == length &&
            memcmp(item->key->text, key, length) == 0)
            return item->value;
    return NULL;
}

const struct pickle_value *pickle_at(const struct pickle_value *tuple, size_t index)
{
    const struct pickle_item *item = pickle_items(tuple);
    for (; item && index > 0; index--)
        item = item->next;
    return item ? item->value : NULL;
}

int64_t pickle_count(const struct pickle_value *dict, const char *key)
{
    const struct pickle_value *value = pickle_get(dict, key);
    return value && value->kind == PICKLE_NUMBER ? value->number : -1;
}

bool pickle_copy_text(const struct pickle_value *value, char *to, size_t size)
{
    if (!value || value->kind != PICKLE_TEXT || (size_t)value->number >= size)
        return false;
    memcpy(to, value->text, (size_t)value->number);
    to[value->number] = '\0';
    return true;
}
