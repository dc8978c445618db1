# With these, `make test-guests` holds what is found in a kernel's code against the kernel's tables.
foreach(name compare_rules compare_variables)
	add_executable(${name} tests/guests/${name}.c)
	target_link_libraries(${name} PRIVATE ks)
endforeach()
