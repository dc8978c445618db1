# `make test-guests` compares inferred struct offsets with BTF by this program.
add_executable(compare_layouts tests/guests/compare_layouts.c tests/unit/guest_excerpt.c)
target_include_directories(compare_layouts PRIVATE tests/unit)
target_link_libraries(compare_layouts PRIVATE ks)

target_compile_definitions(fuzz_objects PRIVATE FIXTURES="${PROJECT_SOURCE_DIR}/tests/fixtures")
if(TARGET fuzz_inference)
	target_sources(fuzz_inference PRIVATE tests/unit/guest_excerpt.c)
	target_include_directories(fuzz_inference PRIVATE tests/unit)
	target_compile_definitions(fuzz_inference PRIVATE
		FIXTURES="${PROJECT_SOURCE_DIR}/tests/fixtures")
endif()
