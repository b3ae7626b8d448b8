/* The wire codec, against the byte layout of docs/protocol.md. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

#include "protocol/wire.h"

enum { AT_VERSION = 4, AT_ID = 8, AT_COUNT = 16, AT_ALLOWANCE = 24, AT_CLIENT = 32 };

/* A weighted mean of two i16 arrays into i32, with the first operand in a shared block. */
struct message {
    unsigned char header[WIRE_REQUEST_SIZE];
    double weights[2];
    struct wire_place places[3];
    int16_t operand[3];
    struct wire_frame frames[5];
    size_t count;

    struct wire_request decoded;
    union wire_table table;
    gpusum_error err;
};

static struct message *message(void)
{
    static struct message m;
    m = (struct message){
        .weights = {0.25, 3},
        .places = {{.token = {{1}}, .offset = 5}},
        .frames = {{m.header, sizeof m.header},
                   {m.weights, sizeof m.weights},
                   {m.places, sizeof m.places},
                   {m.operand, sizeof m.operand},
                   {m.operand, sizeof m.operand}},
        .count = 4,
    };
    struct wire_request request = {
        .operation = WIRE_SUM,
        .id = 7,
        .count = COUNT_OF(m.operand),
        .spec = {GPUSUM_I16, GPUSUM_I32, GPUSUM_OVERFLOW_SATURATE, 2, true, m.weights},
        .places = m.places,
    };
    wire_encode_request(m.header, &request);
    return &m;
}

static gpusum_status decode(struct message *m)
{
    return wire_decode_request(&m->decoded, m->frames, m->count, &m->table, &m->err);
}

static void assert_refused(struct message *m, gpusum_status status, const char *cause)
{
    assert_int_equal(decode(m), status);
    if (!strstr(m->err.message, cause))
        fail_msg("\"%s\" does not name \"%s\"", m->err.message, cause);
}

static void request_has_the_documented_layout(void **)
{
    unsigned char expected[WIRE_REQUEST_SIZE] = "GSUM\1\0\1\0"
                                                "\7\0\0\0\0\0\0\0"
                                                "\3\0\0\0\0\0\0\0"
                                                "\2\0\3\5\2\0\7\0";
    assert_memory_equal(message()->header, expected, sizeof expected);
}

static void request_decodes_to_what_was_encoded(void **)
{
    struct message *m = message();
    assert_int_equal(decode(m), GPUSUM_OK);
    const struct sum_spec *spec = &m->decoded.spec;
    assert_true(m->decoded.id == 7 && m->decoded.count == 3 && spec->operands == 2 && spec->mean);
    assert_true(spec->type == GPUSUM_I16 && spec->out_type == GPUSUM_I32);
    assert_int_equal(spec->overflow, GPUSUM_OVERFLOW_SATURATE);
    assert_memory_equal(spec->weights, m->weights, sizeof m->weights);
    assert_int_equal(wire_place(&m->decoded, 0).offset, 5);
    assert_ptr_equal(m->decoded.data, &m->frames[3]);
}

static void missing_and_extra_frames_are_named(void **)
{
    const char *causes[] = {"header", "weights", "places", "0 operand", nullptr, "2 operand"};
    struct message *m = message();
    for (m->count = 0; m->count < COUNT_OF(causes); m->count++)
        if (causes[m->count])
            assert_refused(m, GPUSUM_INVALID, causes[m->count]);
    m->count = SIZE_MAX;
    assert_refused(m, GPUSUM_INVALID, "operand frames");
}

static void short_frames_are_named(void **)
{
    const char *causes[] = {"header has 47", "weights frame has 15", "places frame has 71",
                            "operand frame 0 has 5"};
    for (size_t i = 0; i < COUNT_OF(causes); i++) {
        struct message *m = message();
        m->frames[i].size--;
        assert_refused(m, GPUSUM_INVALID, causes[i]);
        assert_int_equal(m->decoded.id, 7);
    }
}

static void another_version_keeps_its_id_whatever_its_size(void **)
{
    struct message *m = message();
    m->header[AT_VERSION] = 2;
    m->frames[0].size = 16;
    assert_refused(m, GPUSUM_PROTOCOL, "version 2");
    assert_int_equal(m->decoded.id, 7);
}

static void a_count_whose_size_wraps_round_is_refused(void **)
{
    struct message *m = message();
    m->header[AT_COUNT + 7] = 0x80; /* times 2 bytes, that is the frame's size again */
    assert_refused(m, GPUSUM_LIMIT, "count");
}

static void an_offset_needs_a_token(void **)
{
    struct message *m = message();
    m->places[2].offset = 1;
    assert_refused(m, GPUSUM_INVALID, "place 2");
}

static void ping_is_a_bare_header(void **)
{
    struct message *m = message();
    wire_encode_request(m->header, &(struct wire_request){.operation = WIRE_PING});
    assert_refused(m, GPUSUM_INVALID, "frames");
    m->count = 1;
    assert_int_equal(decode(m), GPUSUM_OK);
    for (size_t i = AT_COUNT; i < WIRE_REQUEST_SIZE; i++) {
        m->header[i] = 1;
        bool client = i >= AT_CLIENT && i < AT_CLIENT + sizeof(uint64_t);
        assert_int_equal(decode(m), client ? GPUSUM_OK : GPUSUM_INVALID);
        m->header[i] = 0;
    }
}

static void reply_has_the_documented_layout(void **)
{
    unsigned char header[WIRE_REPLY_SIZE];
    unsigned char expected[WIRE_REPLY_SIZE] = "GSUM\1\0\2\0\7\0\0\0\0\0\0\0\5";
    wire_encode_reply(header, &(struct wire_reply){GPUSUM_RANGE, 7, 5, 0});
    assert_memory_equal(header, expected, sizeof expected);

    struct wire_reply reply;
    gpusum_error err;
    assert_int_equal(wire_decode_reply(&reply, (struct wire_frame){header, sizeof header}, &err),
                     GPUSUM_OK);
    assert_true(reply.status == GPUSUM_RANGE && reply.id == 7 && reply.element == 5);
}

static void every_reply_byte_but_the_id_and_allowance_is_checked(void **)
{
    for (size_t i = 0; i < WIRE_REPLY_SIZE; i++) {
        unsigned char header[WIRE_REPLY_SIZE];
        wire_encode_reply(header, &(struct wire_reply){0});
        header[i] ^= GPUSUM_DENIED; /* which no worker sends */
        struct wire_reply reply;
        gpusum_error err;
        assert_int_equal(
            wire_decode_reply(&reply, (struct wire_frame){header, sizeof header}, &err),
            (i >= AT_ID && i < AT_COUNT) || i >= AT_ALLOWANCE ? GPUSUM_OK : GPUSUM_PROTOCOL);
    }
}

static void reply_must_fit_its_request(void **)
{
    struct message *m = message();
    assert_int_equal(decode(m), GPUSUM_OK);
    struct wire_request *request = &m->decoded;
    struct wire_reply ok = {0}, last = {GPUSUM_RANGE, 7, 2, 0}, past = {GPUSUM_RANGE, 7, 3, 0};
    assert_int_equal(wire_check_reply(&ok, 12, request, false, nullptr), GPUSUM_OK);
    assert_int_equal(wire_check_reply(&ok, 6, request, false, nullptr), GPUSUM_PROTOCOL);
    assert_int_equal(wire_check_reply(&last, 20, request, false, nullptr), GPUSUM_OK);
    assert_int_equal(wire_check_reply(&past, 20, request, false, nullptr), GPUSUM_PROTOCOL);

    assert_int_equal(wire_check_reply(&ok, 0, request, true, nullptr), GPUSUM_OK);
    assert_int_equal(wire_check_reply(&ok, 12, request, true, nullptr), GPUSUM_PROTOCOL);

    request->spec.out_type = GPUSUM_F32;
    assert_int_equal(wire_check_reply(&last, 20, request, false, nullptr), GPUSUM_PROTOCOL);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(request_has_the_documented_layout),
        cmocka_unit_test(request_decodes_to_what_was_encoded),
        cmocka_unit_test(missing_and_extra_frames_are_named),
        cmocka_unit_test(short_frames_are_named),
        cmocka_unit_test(another_version_keeps_its_id_whatever_its_size),
        cmocka_unit_test(a_count_whose_size_wraps_round_is_refused),
        cmocka_unit_test(an_offset_needs_a_token),
        cmocka_unit_test(ping_is_a_bare_header),
        cmocka_unit_test(reply_has_the_documented_layout),
        cmocka_unit_test(every_reply_byte_but_the_id_and_allowance_is_checked),
        cmocka_unit_test(reply_must_fit_its_request),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
