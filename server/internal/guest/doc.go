// Package guest holds, in its subpackages, what makes the server the first process of a
// sandbox: reading the provider's launch description, fitting into a container, and starting
// commands under the sandbox's limits and accounts. All of it runs inside the sandbox, and
// imports nothing of package host.
package guest
