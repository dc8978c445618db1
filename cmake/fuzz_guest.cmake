# The target for guest memory damages the guest that the unit tests make up.
target_include_directories(fuzz_objects PRIVATE tests/unit)
if(TARGET fuzz_guest_memory)
	target_include_directories(fuzz_guest_memory PRIVATE tests/unit)
	target_sources(fuzz_guest_memory PRIVATE tests/unit/fake_guest.c tests/unit/fake_kallsyms.c)
endif()
