package agent

import (
	"context"
	"errors"
	"io"
	"runtime/debug"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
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
			if ctx.Err() != nil && session.Err() == nil {
				return nil, errGivenUp
			}
			if err != nil {
				fail(err)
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
		err := server.Run(session, &mcp.IOTransport{Reader: in, Writer: replies{s.Stdout}})
		if session.Err() != nil {
			err = context.Cause(session)
		}
		if errors.Is(err, io.EOF) {
			err = nil
		}
		return 0, err
	})
}

// errGivenUp ends a call that its client cancelled.
var errGivenUp = errors.New("the client gave the call up")

// replies leaves out the reply to a cancelled call, which the library does only for the newest protocol.
type replies struct{ to io.Writer }

func (r replies) Write(line []byte) (int, error) {
	message, _ := jsonrpc.DecodeMessage(line) // a batch is none, and is sent whole
	if reply, ok := message.(*jsonrpc.Response); ok && reply.Error != nil && reply.Error.Error() == errGivenUp.Error() {
		return len(line), nil
	}
	return r.to.Write(line)
}

func (replies) Close() error { return nil }
