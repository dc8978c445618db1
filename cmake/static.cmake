# kvmscope-static links the same objects with the libraries' archives. It names the archive of ks
# by its path, since the target would bring the shared libraries along.
add_executable(kvmscope-static EXCLUDE_FROM_ALL src/cli/main.c)
add_dependencies(kvmscope-static ks)
target_include_directories(kvmscope-static PRIVATE $<TARGET_PROPERTY:ks,INCLUDE_DIRECTORIES>)
set_target_properties(kvmscope-static PROPERTIES LINK_DEPENDS $<TARGET_FILE:ks>)
target_link_libraries(kvmscope-static PRIVATE -static -s $<TARGET_FILE:ks> -Wl,--start-group
	${LIBRARIES_STATIC_LDFLAGS} ${LIBIBERTY} -Wl,--end-group Threads::Threads m)
