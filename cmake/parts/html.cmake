# The style and scripts of --html pages. The scripts become one, in this order.
set(html_folder ${CMAKE_SOURCE_DIR}/src/report/html)
set(html_scripts elements.js flame.js waits.js threads.js memory.js locks.js recording.js main.js)
list(TRANSFORM html_scripts PREPEND ${html_folder}/)
set(html_script ${CMAKE_BINARY_DIR}/generated/page.js)
add_custom_command(OUTPUT ${html_script} DEPENDS ${html_scripts}
                   COMMAND ${CMAKE_COMMAND} -E cat ${html_scripts} > ${html_script})
hindcast_embed(html_script ${html_script})
hindcast_embed(html_style ${html_folder}/page.css)
