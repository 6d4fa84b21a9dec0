// Built as a file of its own, which is fetched only when a terminal is opened.
export { FitAddon } from "@xterm/addon-fit";
export { Terminal } from "@xterm/xterm";
