# Builds every rules/NAME.rules into the binary, and lists them for src/threads/rules.c.
file(GLOB rule_files CONFIGURE_DEPENDS ${CMAKE_SOURCE_DIR}/rules/*.rules)
set(rule_list "")
foreach(rule_file ${rule_files})
  get_filename_component(rule_name ${rule_file} NAME_WE)
  hindcast_embed(rules_${rule_name} ${rule_file})
  string(APPEND rule_list " RULE_FILE(${rule_name})")
endforeach()
file(CONFIGURE OUTPUT ${CMAKE_BINARY_DIR}/generated/rule_files.h
     CONTENT "#define RULE_FILES${rule_list}\n")
