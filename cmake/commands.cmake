# Each src/cli/commands/NAME.c defines ks_cmd_NAME, so that a new command is one file.
file(GLOB command_files CONFIGURE_DEPENDS src/cli/commands/*.c)
set(command_list "")
foreach(file IN LISTS command_files)
	get_filename_component(name ${file} NAME_WE)
	string(APPEND command_list "KS_COMMAND(${name})\n")
endforeach()
file(CONFIGURE OUTPUT generated/commands.inc CONTENT "${command_list}")
