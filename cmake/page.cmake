# Turns the sources of the HTML page and the SVG's script into C strings, for src/output/.
set(folder ${CMAKE_SOURCE_DIR}/src/output/page)
file(GLOB page_sources ${folder}/*)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${page_sources})

function(quote_for_c variable)
	string(REGEX REPLACE "([\\\"?])" "\\\\\\1" text "${${variable}}")
	string(REPLACE "\n" "\\n\"\n\"" text "${text}")
	set(${variable} "${text}" PARENT_SCOPE)
endfunction()

file(READ ${folder}/page.css STYLE)
set(SCRIPT "")
foreach(name parts series timeline why vcpus exits devices memory flame page)
	file(READ ${folder}/${name}.js script)
	string(APPEND SCRIPT "${script}")
endforeach()
file(READ ${folder}/page.html page)
set(DATA @DATA@)
string(CONFIGURE "${page}" page @ONLY)

quote_for_c(page)
string(REPLACE @DATA@ "\";\nstatic const char page_after_data[] = \"" page "${page}")
file(CONFIGURE OUTPUT generated/page.inc @ONLY
	CONTENT "static const char page_before_data[] = \"@page@\";\n")

file(READ ${folder}/svg.js script)
quote_for_c(script)
file(CONFIGURE OUTPUT generated/svg_script.inc @ONLY
	CONTENT "static const char svg_script[] = \"@script@\";\n")
