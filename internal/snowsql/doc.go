// Package snowsql reads and writes the part of Snowflake's SQL that Sluice
// needs: transforms, Dynamic Table models and the emulator's statements.
//
// It owns syntax alone. It does not resolve names, check functions or
// evaluate anything. It guarantees that:
//
//   - text it does not know is refused with an [Error] giving line and column;
//   - no tree it returns is deep enough to exhaust a recursive consumer;
//   - [Format] gives canonical text, which parses back to the same text.
//
// Every name in a tree is as Snowflake stores it: upper-cased unless it was
// quoted. Keywords kept as strings are upper case, with single spaces.
package snowsql
