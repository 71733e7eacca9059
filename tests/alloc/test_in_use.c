#include "support.h"

static void only_allocators_that_were_asked_for_are_listed(void **state)
{
    ul_device *host, *device = NULL;
    ul_allocator *ordinary, *for_copies;
    bool pinned = false;
    assert_null(ul_shared_allocator_at(0, NULL, NULL));
    OK(ul_device_get("host", &host));
    assert_null(ul_shared_allocator_at(0, &device, &pinned));

    OK(ul_device_pinned_allocator(host, &for_copies));
    assert_ptr_equal(ul_shared_allocator_at(0, &device, &pinned), for_copies);
    assert_true(device == host && pinned);

    OK(ul_device_allocator(host, &ordinary));
    assert_ptr_equal(ul_shared_allocator_at(0, NULL, &pinned), ordinary);
    assert_false(pinned);
    assert_ptr_equal(ul_shared_allocator_at(1, NULL, NULL), for_copies);
    assert_null(ul_shared_allocator_at(2, NULL, NULL));
    assert_null(ul_shared_allocator_at(SIZE_MAX, NULL, NULL));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_allocators_that_were_asked_for_are_listed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
