/* A hostile guest's devices. The input damages a made-up guest's RAM, and its structs' layout. */
#include "fuzz.h"

#include "capture/guests/device_description.h"
#include "fake_devices.h"
#include "guest/devices/counters.h"

static void damage(struct fake_devices *fake, struct ks_cursor *input)
{
	while (ks_cursor_left(input)) {
		uint8_t how = ks_cursor_u8(input);
		size_t at = ks_cursor_u16(input);
		uint32_t value = ks_cursor_u32(input);

		if (how % 3 == 0)
			fake->bytes[at % fake->used] = (uint8_t)value;
		else if (how % 3 == 1)
			ks_store_u64(fake->bytes + at % fake->used / 8 * 8,
				     fake_devices_gva(fake, fake->bytes + value % fake->used),
				     false);
		else
			memcpy((uint8_t *)&fake->devices.at + at % sizeof(fake->devices.at) / 4 * 4,
			       &value, sizeof(value));
	}
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct ks_cursor input = ks_cursor_over(data, size, false);
	KS_SCOPED(fake_devices) fake;
	KS_SCOPED(ks_device_map) map = { 0 };
	KS_SCOPED(ks_buf) chunks = { 0 };
	struct ks_guest_counters counters;

	fake_devices_init(&fake);
	damage(&fake, &input);
	fuzz_touch_text(ks_guest_devices_list(&fake.devices));
	KS_VEC_FOR_EACH(device, &fake.devices.list)
		ks_guest_counters_read(&fake.devices, *device, &counters);
	ks_guest_devices_map(&fake.devices, &map);
	ks_device_map_encode(&chunks, 0, 0, 1, &map);
	return 0;
}
