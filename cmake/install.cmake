# What `make install` installs. The manual and the completions are made by a program of ours,
# which a cross build could not run.
if(CMAKE_CROSSCOMPILING)
	return()
endif()
include(GNUInstallDirs)

file(GLOB generator_sources CONFIGURE_DEPENDS packaging/generate/*.c)
add_executable(generate EXCLUDE_FROM_ALL ${generator_sources})
target_link_libraries(generate PRIVATE ks)

set(made ${CMAKE_BINARY_DIR}/manual)
set(COMMANDS @COMMANDS@)
configure_file(packaging/kvmscope.1.in kvmscope.1.in @ONLY)
add_custom_target(manual
	COMMAND ${CMAKE_COMMAND} -E rm -rf ${made}
	COMMAND ${CMAKE_COMMAND} -E make_directory ${made}
	COMMAND generate ${made} ${CMAKE_BINARY_DIR}/kvmscope.1.in
)

install(TARGETS kvmscope)
install(DIRECTORY ${made}/ DESTINATION ${CMAKE_INSTALL_MANDIR}/man1 FILES_MATCHING PATTERN *.1)
install(FILES ${made}/kvmscope.bash RENAME kvmscope
	DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions)
install(FILES ${made}/kvmscope.zsh RENAME _kvmscope
	DESTINATION ${CMAKE_INSTALL_DATADIR}/zsh/site-functions)
install(FILES README.md CHANGELOG.md LICENSE TYPE DOC)
install(DIRECTORY docs TYPE DOC)
install(DIRECTORY packaging/grafana packaging/prometheus TYPE DOC)

set(BINDIR ${CMAKE_INSTALL_FULL_BINDIR})
configure_file(packaging/systemd/kvmscope.service.in kvmscope.service @ONLY)
install(FILES ${CMAKE_BINARY_DIR}/kvmscope.service DESTINATION lib/systemd/system)
