#include <signal.h>

#include "cli/commands.h"

int main(int argc, char **argv)
{
    signal(SIGPIPE, SIG_IGN);
    return command_line_run(argc, argv);
}
