find_program(PROTOC_C protoc-c REQUIRED)

set(schema ${CMAKE_SOURCE_DIR}/src/output/pprof.proto)
set(folder ${CMAKE_BINARY_DIR}/protobuf)
file(MAKE_DIRECTORY ${folder})
add_custom_command(OUTPUT ${folder}/pprof.pb-c.c ${folder}/pprof.pb-c.h
	COMMAND ${PROTOC_C} --proto_path=${CMAKE_SOURCE_DIR}/src/output --c_out=${folder} ${schema}
	DEPENDS ${schema}
)
target_sources(ks PRIVATE ${folder}/pprof.pb-c.c)
target_include_directories(ks SYSTEM PRIVATE ${folder})
