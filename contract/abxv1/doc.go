// Package abxv1 holds the requests and replies of the server's endpoints. It is generated
// from proto/abx/v1, whose services say what each call does. Package client/serverclient
// makes the calls, and package contract/wire gives the messages their REST form.
//
// [Endpoint], [Field], [ErrorSpec] and [ConfigSpec] are the options from which the tables of
// package contract are generated. Programs use those tables.
package abxv1
