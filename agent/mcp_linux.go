package agent

import (
	"context"
	"errors"
	"io"
	"runtime/debug"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"postern/internal/lang/tooling"
)

// ServeMCP offers the tools to an MCP client, which writes to in and reads Stdout, until it hangs up.
func (s Session) ServeMCP(ctx context.Context, in io.ReadCloser) (int, error) {
	return s.do(ctx, nil, func(session context.Context, box *toolbox) (int, error) {
		session, fail := context.WithCancelCause(session)
		defer fail(nil)
		call := func(ctx context.Context, request *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
			ctx, cancel := context.WithCancel(ctx)
			defer cancel()
			defer context.AfterFunc(session, cancel)()
			result, err := box.Call(ctx, tooling.Call{Tool: request.Params.Name, Arguments: request.Params.Arguments})
			if err != nil {
				if ctx.Err() == nil { // a client may give up on one call
					fail(err)
				}
				return nil, err
			}
			return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: result.Report}}, IsError: result.Status != 0}, nil
		}

		build, _ := debug.ReadBuildInfo()
		server := mcp.NewServer(&mcp.Implementation{Name: "postern-agent", Version: build.Main.Version}, nil)
		for _, offer := range box.Offers() {
			server.AddTool(&mcp.Tool{Name: offer.Name, Description: offer.Description, InputSchema: offer.Schema}, call)
		}
		// The library would turn a call of an unknown tool away before it was recorded.
		server.AddReceivingMiddleware(func(next mcp.MethodHandler) mcp.MethodHandler {
			return func(ctx context.Context, method string, request mcp.Request) (mcp.Result, error) {
				if r, ok := request.(*mcp.CallToolRequest); ok && r.Params != nil && box.supervisor.Session.Policy().Tooling().Tool(r.Params.Name) == nil {
					if _, err := call(ctx, r); err != nil {
						return nil, err
					}
				}
				return next(ctx, method, request)
			}
		})
		err := server.Run(session, &mcp.IOTransport{Reader: in, Writer: unclosed{s.Stdout}})
		if session.Err() != nil {
			err = context.Cause(session)
		}
		if errors.Is(err, io.EOF) {
			err = nil
		}
		return 0, err
	})
}

type unclosed struct{ io.Writer }

func (unclosed) Close() error { return nil }
