# The target for a guest's devices damages those that the unit tests make up.
if(TARGET fuzz_guest_devices)
	target_include_directories(fuzz_guest_devices PRIVATE tests/unit)
	target_sources(fuzz_guest_devices PRIVATE tests/unit/fake_devices.c)
endif()
