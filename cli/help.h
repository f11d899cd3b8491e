/* --help, made from the tables of commands and options. The shell's completion reads it too. */
#pragma once

#include <stdio.h>

#include "cli/commands.h"

void print_overview(FILE *out);
void print_command_help(const struct command *command);
