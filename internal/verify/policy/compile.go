package policy

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"

	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/common"
	"cel.dev/cel-go/common/ast"
	"cel.dev/cel-go/common/overloads"
	"cel.dev/cel-go/common/types"
)

// environment is standard CEL, with no extensions.
var environment = sync.OnceValues(func() (*cel.Env, error) {
	registry, err := types.NewRegistry()
	if err != nil {
		return nil, err
	}
	return cel.NewEnv(append(meterFunctions(),
		cel.CustomTypeProvider(typeProvider{registry}),
		cel.Variable("leaf", receiptType.Type),
		cel.Variable("root", receiptType.Type),
		cel.Variable("receipts", cel.ListType(receiptType.Type)),
		cel.Variable("consumer", cel.StringType),
		cel.Variable("now", cel.TimestampType),
		cel.CrossTypeNumericComparisons(true),
		// Otherwise has(a.b) is false when a is a string, and `!has(a.b) || a.b < 9` holds.
		cel.EnableErrorOnBadPresenceTest(true),
		cel.DefaultUTCTimeZone(true),
		cel.ASTValidators(cel.ValidateDurationLiterals(), cel.ValidateTimestampLiterals()),
	)...)
})

// compile type-checks a rule's expression, and returns a program that counts its own cost.
func compile(expression string) (cel.Program, error) {
	env, err := environment()
	if err != nil {
		return nil, fmt.Errorf("setting up CEL: %w", err)
	}
	parsed, issues := env.Parse(expression)
	if issues.Err() != nil {
		return nil, firstError(issues)
	}
	// This comes before the type check, because each computed key can double the size of a type.
	if err := refuseNodes(parsed.NativeRep(), unsupportedLiteral); err != nil {
		return nil, err
	}
	checked, issues := env.Check(parsed)
	if issues.Err() != nil {
		return nil, firstError(issues)
	}
	tree := checked.NativeRep()
	if result := checked.OutputType(); !result.IsExactType(cel.BoolType) {
		message := fmt.Sprintf("the result has the type %s, and must be a bool: compare it with something, as in `== true`", result)
		return nil, errorAt(tree.SourceInfo().GetStartLocation(tree.Expr().ID()), message)
	}
	if err := refuseNodes(tree, unsupportedCall); err != nil {
		return nil, err
	}
	addMeter(tree)
	return env.Program(checked, cel.EvalOptions(cel.OptOptimize))
}

func firstError(issues *cel.Issues) error {
	first := issues.Errors()[0]
	return errorAt(first.Location, first.Message)
}

// refuseNodes returns an error for the first node about which objection returns a message.
func refuseNodes(tree *ast.AST, objection func(ast.Expr) string) error {
	for _, node := range nodesOf(tree.Expr()) {
		if message := objection(node); message != "" {
			return errorAt(tree.SourceInfo().GetStartLocation(node.ID()), message)
		}
	}
	return nil
}

// errorAt gives a position as editors do, with both numbers counted from 1.
func errorAt(location common.Location, message string) error {
	return fmt.Errorf("line %d, column %d: %.300s", max(location.Line(), 1), max(location.Column(), 0)+1, message)
}

// nodesOf returns an expression's nodes, each after its children.
func nodesOf(root ast.Expr) (nodes []ast.Expr) {
	ast.PostOrderVisit(root, ast.NewExprVisitor(func(node ast.Expr) { nodes = append(nodes, node) }))
	return nodes
}

// unsupportedLiteral returns why a rule may not construct this object or map, or "" if it may.
func unsupportedLiteral(node ast.Expr) string {
	if node.Kind() == ast.StructKind {
		return "a rule cannot construct an object"
	}
	computedKey := func(entry ast.EntryExpr) bool { return entry.AsMapEntry().Key().Kind() != ast.LiteralKind }
	if node.Kind() == ast.MapKind && slices.ContainsFunc(node.AsMap().Entries(), computedKey) {
		return "the keys of a map must be literals"
	}
	return ""
}

var fixedTimeZone = regexp.MustCompile(`^(UTC|[+-](0\d|1[0-4]):[0-5]\d)$`)

// unsupportedCall returns why a rule may not make this call, or "" if it may. The rules of time
// zones and the classes of Unicode both change over the years, and would change old results.
func unsupportedCall(node ast.Expr) string {
	if node.Kind() != ast.CallKind || len(node.AsCall().Args()) == 0 {
		return ""
	}
	call := node.AsCall()
	last, isLiteral := lastArgument(call)
	switch name := call.FunctionName(); {
	case name == overloads.Matches:
		if !isLiteral {
			return "the pattern of matches must be a string literal"
		}
		if strings.Contains(last, `\p`) || strings.Contains(last, `\P`) {
			return `a pattern cannot use \p or \P, because Unicode's classes change: list the characters instead`
		}
		if _, err := regexp.Compile(last); err != nil {
			return err.Error()
		}
	case strings.HasPrefix(name, "get") && !fixedTimeZone.MatchString(last): // getHours and the like
		return "a time zone must be the literal 'UTC' or a literal offset such as '+01:00', because the rules of named zones change"
	}
	return ""
}

// lastArgument returns the value of a call's last argument, if that is a string literal.
func lastArgument(call ast.CallExpr) (value string, isLiteral bool) {
	arguments := call.Args()
	literal, isLiteral := arguments[len(arguments)-1].AsLiteral().(types.String)
	return string(literal), isLiteral
}
