# The program that `make test-guests` holds the variables found in code against kallsyms with.
add_executable(compare_variables tests/guests/compare_variables.c)
target_link_libraries(compare_variables PRIVATE ks)
