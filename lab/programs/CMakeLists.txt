add_executable(tinyvm tinyvm.c tinyvm_${CMAKE_SYSTEM_PROCESSOR}.c)
target_link_libraries(tinyvm PRIVATE Threads::Threads -static)

add_executable(guestload guestload.c)
target_compile_options(guestload PRIVATE -O1 -fno-omit-frame-pointer -fno-optimize-sibling-calls)
target_link_libraries(guestload PRIVATE -static)

if(CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
	add_executable(diskshare diskshare.c)
	target_link_libraries(diskshare PRIVATE -static)
endif()
