// Package models holds two programs in which a model mends a failing test through client/tools,
// one on Anthropic's SDK and one on OpenAI's. Run them from this directory:
//
//	ANTHROPIC_API_KEY=... go run ./anthropic
//	OPENAI_API_KEY=... go run ./openai
//
// The tests use no real model: a scripted one answers on loopback. This is a module and a workspace of
// its own, so that those SDKs have no say in the versions that the released modules are built with.
package models
