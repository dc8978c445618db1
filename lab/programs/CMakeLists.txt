add_executable(tinyvm tinyvm.c tinyvm_${CMAKE_SYSTEM_PROCESSOR}.c)
target_link_libraries(tinyvm PRIVATE Threads::Threads -static)

add_executable(guestload guestload.c)
target_compile_options(guestload PRIVATE -O1 -fno-omit-frame-pointer -fno-optimize-sibling-calls)
target_link_libraries(guestload PRIVATE -static)

add_executable(emptybpf emptybpf.c)
target_link_libraries(emptybpf PRIVATE -static)

add_executable(pingpong pingpong.c)
target_link_libraries(pingpong PRIVATE -static)

add_executable(sleepers sleepers.c)
target_link_libraries(sleepers PRIVATE Threads::Threads -static)

add_executable(swapload swapload.c)
target_compile_options(swapload PRIVATE -O0)
target_link_libraries(swapload PRIVATE -static)

foreach(name one two)
	add_library(${name} MODULE plugin.c)
	target_compile_definitions(${name} PRIVATE PLUGIN=${name}_plugin)
	target_compile_options(${name} PRIVATE -O0 -fno-stack-protector)
	target_link_options(${name} PRIVATE -nostdlib -Wl,-e,${name}_plugin,-z,noseparate-code)
endforeach()

if(CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
	add_executable(diskshare diskshare.c)
	target_link_libraries(diskshare PRIVATE -static)

	add_executable(doorbell doorbell.c)
	target_link_libraries(doorbell PRIVATE -static)
endif()
