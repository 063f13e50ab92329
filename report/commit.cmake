# Run at build time, so that a report names the commit that was built and not the one configured.
execute_process(COMMAND git -C ${SOURCE} describe --always --dirty --abbrev=12 --exclude=*
                OUTPUT_VARIABLE commit OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
if(NOT commit)
  set(commit unknown)
endif()
file(CONFIGURE OUTPUT ${OUTPUT} CONTENT
     "namespace rpc::bench {\nextern const char* const kCommit;\nconst char* const kCommit = \"${commit}\";\n}\n")
