#!/bin/sh
# Succeeds while the gateway can serve. One that cannot write its audit log still answers, but allows nothing.
/usr/bin/postern ctl --control /run/postern/control.sock status | grep -qx 'state  *ready'
