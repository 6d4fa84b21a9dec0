package service

import (
	"bufio"
	"context"
	"errors"
	"io"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/abxv1"
	"github.com/agent-sandbox-go/abx/server/internal/admission"
	"github.com/agent-sandbox-go/abx/server/internal/engine/files"
	"github.com/agent-sandbox-go/abx/server/internal/limits"
)

// Upload writes a file, and refuses an empty one.
func (s *Service) Upload(ctx context.Context, in *abxv1.UploadRequest, content io.Reader) (*abxv1.UploadResponse, error) {
	buffered := bufio.NewReaderSize(content, 16)
	if _, err := buffered.Peek(1); errors.Is(err, io.EOF) {
		return nil, contract.ErrInvalidArgument.Errorf("the content is empty").
			Suggest("Write an empty file with " + string(contract.EndpointFilesUploadStream) + ".")
	} else if err != nil {
		return nil, err
	}
	path, size, err := s.write(ctx, in.GetPath(), buffered)
	return &abxv1.UploadResponse{Path: path, Bytes: size}, err
}

// FilesUploadStream writes a file.
func (s *Service) FilesUploadStream(ctx context.Context, in *abxv1.FilesUploadStreamRequest, content io.Reader) (*abxv1.FilesUploadStreamResponse, error) {
	path, size, err := s.write(ctx, in.GetPath(), content)
	return &abxv1.FilesUploadStreamResponse{Path: path, Bytes: size}, err
}

func (s *Service) write(ctx context.Context, raw string, content io.Reader) (path string, size int64, err error) {
	call := admission.From(ctx)
	if path, err = call.Path(admission.Write, raw); err != nil {
		return "", 0, err
	}
	overwrite, err := call.Upload(path)
	if err != nil {
		return "", 0, err
	}
	size, err = files.Write(ctx, path, content, files.WriteOptions{Owner: s.config.Account, CreateOnly: !overwrite, MaxBytes: int64(call.Limit(limits.MaxBytes))})
	if err == nil {
		call.Journal().Wrote(path, size)
	}
	return text(path), size, err
}

// Download reads a file.
func (s *Service) Download(ctx context.Context, in *abxv1.DownloadRequest, content io.Writer) (*abxv1.DownloadResponse, error) {
	path, _, err := read(ctx, in.GetPath(), content)
	return &abxv1.DownloadResponse{Path: path}, err
}

// FilesDownloadStream reads a file.
func (s *Service) FilesDownloadStream(ctx context.Context, in *abxv1.FilesDownloadStreamRequest, content io.Writer) (*abxv1.FilesDownloadStreamResponse, error) {
	path, size, err := read(ctx, in.GetPath(), content)
	return &abxv1.FilesDownloadStreamResponse{Path: path, Bytes: size}, err
}

func read(ctx context.Context, raw string, content io.Writer) (path string, size int64, err error) {
	call := admission.From(ctx)
	if path, err = call.Path(admission.Read, raw); err != nil {
		return "", 0, err
	}
	if entry, err := stat(path); err != nil {
		return "", 0, err
	} else if !entry.Mode.IsRegular() {
		return "", 0, contract.ErrFileNotFound.Errorf("%s is not a regular file", path).Suggest("Name a file, or fetch a directory as an archive.")
	}
	file, entry, err := files.Open(path)
	if err != nil {
		return "", 0, err
	}
	defer file.Close()
	if err := files.CheckSize(path, entry.Size, int64(call.Limit(limits.MaxBytes))); err != nil {
		return "", 0, err
	}
	// A file that keeps growing is read as far as it went when it was opened.
	size, err = io.Copy(content, io.LimitReader(file, entry.Size))
	return text(path), size, err
}
