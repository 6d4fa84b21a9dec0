// Package interop runs other people's programs against abx-server: OpenAI's Go SDK as a
// client of the agents group, and real coding agents behind it. `make interop` runs it.
//
// No real model is used. A scripted one answers on loopback, and the tests run in a
// network namespace that has nothing else. The module is not released.
package interop
