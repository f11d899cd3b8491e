#pragma once

#include "nfsd/conn.h"

/* Decode a call and run its procedure. False means that the record is no call at all. */
bool rpc_dispatch(struct conn *conn, const struct record *record);
