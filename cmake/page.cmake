# Joins the sources of the HTML page into two C strings, for src/output/html.c.
set(folder ${CMAKE_SOURCE_DIR}/src/output/page)
file(GLOB page_sources ${folder}/*)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${page_sources})

file(READ ${folder}/page.css STYLE)
set(SCRIPT "")
foreach(name parts flame timeline why page)
	file(READ ${folder}/${name}.js script)
	string(APPEND SCRIPT "${script}")
endforeach()
file(READ ${folder}/page.html page)
set(DATA @DATA@)
string(CONFIGURE "${page}" page @ONLY)

string(REGEX REPLACE "([\\\"?])" "\\\\\\1" page "${page}")
string(REPLACE "\n" "\\n\"\n\"" page "${page}")
string(REPLACE @DATA@ "\";\nstatic const char page_after_data[] = \"" page "${page}")
file(CONFIGURE OUTPUT generated/page.inc @ONLY
	CONTENT "static const char page_before_data[] = \"@page@\";\n")
