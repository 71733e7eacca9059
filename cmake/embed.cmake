# cmake -DNAME=symbol -DHEADER=its/header.h -DINPUT=files -DOUTPUT=file.c -P embed.cmake
#
# Defines an array of the files' bytes and a zero. C promises only 4095 characters in a string.
foreach(input ${INPUT})
  file(READ ${input} more HEX)
  string(APPEND bytes "${more}")
endforeach()
string(REGEX REPLACE "(................................)" "\\1\n" bytes "${bytes}")
string(REGEX REPLACE "([0-9a-f][0-9a-f])" "'\\\\x\\1'," bytes "${bytes}")
file(WRITE ${OUTPUT} "#include \"${HEADER}\"\nconst char ${NAME}[] = {\n${bytes}0};\n")
