# What the Intel lab needs to measure guest stacks. See lab/oracle/oracle.c.
if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
	add_executable(kvmscope-oracle lab/oracle/oracle.c lab/oracle/ticks.c)
	add_bpf_skeleton(kvmscope-oracle ${CMAKE_SOURCE_DIR}/lab/oracle/oracle.bpf.c)
	add_bpf_skeleton(kvmscope-oracle ${CMAKE_SOURCE_DIR}/lab/oracle/ticks.bpf.c)
	target_link_libraries(kvmscope-oracle PRIVATE ks
		-Wl,--wrap=ks_guest_captures_take,--wrap=ks_unwind_kernel
		-Wl,--wrap=ks_solve_user_sp,--wrap=ks_unwind_user)
	add_executable(pageout lab/programs/pageout.c)
	set_target_properties(kvmscope-oracle pageout PROPERTIES RUNTIME_OUTPUT_DIRECTORY lab)
endif()
