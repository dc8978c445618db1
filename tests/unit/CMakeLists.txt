# Each test_NAME.c is one program. Other files here are helpers, shared by all of them.
pkg_check_modules(CMOCKA IMPORTED_TARGET cmocka)
if(NOT CMOCKA_FOUND)
	return()
endif()

file(GLOB tests CONFIGURE_DEPENDS test_*.c)
file(GLOB helpers CONFIGURE_DEPENDS *.c)
list(REMOVE_ITEM helpers ${tests})
add_library(test_helpers STATIC EXCLUDE_FROM_ALL ${helpers})
target_link_libraries(test_helpers PUBLIC ks PkgConfig::CMOCKA)
target_compile_definitions(test_helpers PUBLIC FIXTURES="${PROJECT_SOURCE_DIR}/tests/fixtures")

add_custom_target(unit_tests)
foreach(file IN LISTS tests)
	get_filename_component(name ${file} NAME_WE)
	add_executable(${name} EXCLUDE_FROM_ALL ${file})
	target_link_libraries(${name} PRIVATE test_helpers)
	add_dependencies(unit_tests ${name})
	add_test(NAME ${name} COMMAND ${name})
	# This only ends a test that hangs. In CI, tests may get as little as a fiftieth of a CPU.
	set_tests_properties(${name} PROPERTIES TIMEOUT 600)
endforeach()

# libdw is the oracle for call frame information.
target_link_libraries(test_cfi PRIVATE dw)
target_link_libraries(test_go_tables PRIVATE dw)

# This test stands in for the host's files and for the recorder.
target_link_libraries(test_host_modules PRIVATE
	-Wl,--wrap=ks_read_text,--wrap=ks_recorder_time_ns,--wrap=ks_recorder_stream
	-Wl,--wrap=ks_stream_session,--wrap=ks_stream_chunk_id)
