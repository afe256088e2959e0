package main

import (
	"context"
	"fmt"
	"os"
	"strings"
	"unicode/utf8"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/headwater-log/headwater/adapter/access"
	"github.com/headwater-log/headwater/internal/live"
	"github.com/headwater-log/headwater/outcome"
)

// maxPasswordInput is well over the longest password, so that the policy's own limit is the one that a user meets.
const maxPasswordInput = 64 << 10

func (a *app) userCommand() *cobra.Command {
	add := a.command("add --store DIR NAME", "Add a stored user, with the password from standard input", cobra.ExactArgs(1), func(ctx context.Context, args []string) error {
		return a.setPassword(ctx, live.UserChange{Name: args[0], New: true}, "added user ")
	})
	password := a.command("password --store DIR NAME", "Change a stored user's password to the one from standard input", cobra.ExactArgs(1), func(ctx context.Context, args []string) error {
		return a.setPassword(ctx, live.UserChange{Name: args[0]}, "changed the password of ")
	})
	remove := a.command("remove --store DIR NAME", "Remove a stored user, and keep the rules that name them", cobra.ExactArgs(1), func(ctx context.Context, args []string) error {
		if err := access.CheckUser(args[0]); err != nil {
			return err
		}
		_, err := a.changeAccess(ctx, live.AccessChange{User: &live.UserChange{Name: args[0]}}, "removed user "+display(args[0]), "")
		return err
	})
	return parent("user", "Add, change or remove a user that the store keeps", a.reporting(add), a.reporting(password), a.reporting(remove))
}

// setPassword makes the verifiers itself, so the password never leaves this process.
func (a *app) setPassword(ctx context.Context, user live.UserChange, done string) error {
	if err := access.CheckUser(user.Name); err != nil {
		return err
	}
	if err := a.checkStoreFlags(); err != nil {
		return err
	}
	password, err := a.readPassword(ctx)
	if err != nil {
		return err
	}
	if password == "" || strings.ContainsAny(password, "\n\x00") || !utf8.ValidString(password) {
		return outcome.New(outcome.Invalid, "give the password on standard input, as one line of UTF-8")
	}
	var scratch access.Policy
	if err := scratch.SetPassword(user.Name, password); err != nil {
		return err
	}
	user.Verifiers = scratch.Users[user.Name].Verifiers
	_, err = a.changeAccess(ctx, live.AccessChange{User: &user}, done+display(user.Name), "")
	return err
}

func (a *app) readPassword(ctx context.Context) (string, error) {
	if file, ok := a.stdin.(*os.File); ok && isTerminal(file) {
		return a.askPassword(ctx, int(file.Fd()))
	}
	text, err := interruptibly(ctx, func() (string, error) { return readText(a.stdin, "the password", maxPasswordInput) })
	return strings.TrimRight(text, "\n"), err
}

// askPassword asks twice, because the terminal does not show what is typed.
func (a *app) askPassword(ctx context.Context, terminal int) (string, error) {
	state, err := term.GetState(terminal)
	if err != nil {
		return "", err
	}
	defer func() { _ = term.Restore(terminal, state) }() // an interrupted read has left the echo off
	var typed [2]string
	for i, prompt := range []string{"Password: ", "Again: "} {
		_, _ = fmt.Fprint(a.stderr, prompt) // the password can be typed without it
		typed[i], err = interruptibly(ctx, func() (string, error) {
			line, err := term.ReadPassword(terminal)
			return string(line), err
		})
		_, _ = fmt.Fprintln(a.stderr)
		if err != nil {
			return "", err
		}
	}
	if typed[0] != typed[1] {
		return "", outcome.New(outcome.Invalid, "the two passwords differ")
	}
	return typed[0], nil
}

// interruptibly leaves a read behind when ctx ends, because nothing can cancel a read of standard input.
func interruptibly(ctx context.Context, read func() (string, error)) (string, error) {
	var text string
	done := make(chan error, 1)
	go func() {
		var err error
		text, err = read()
		done <- err
	}()
	select {
	case err := <-done:
		return text, err
	case <-ctx.Done():
		return "", outcome.Restate(ctx.Err(), outcome.KnownNotCommitted)
	}
}
