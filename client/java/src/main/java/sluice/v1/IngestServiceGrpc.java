package sluice.v1;

import static io.grpc.MethodDescriptor.generateFullMethodName;

/**
 * <pre>
 * IngestService takes rows. It is served over gRPC, gRPC-Web and Connect, on
 * the port of the HTTP API. A refusal carries an ErrorDetail; an error without
 * one came from the transport, and leaves the outcome unknown.
 * </pre>
 */
@io.grpc.stub.annotations.GrpcGenerated
public final class IngestServiceGrpc {

  private IngestServiceGrpc() {}

  public static final java.lang.String SERVICE_NAME = "sluice.v1.IngestService";

  // Static method descriptors that strictly reflect the proto.
  private static volatile io.grpc.MethodDescriptor<sluice.v1.AppendRequest,
      sluice.v1.AppendResponse> getAppendMethod;

  @io.grpc.stub.annotations.RpcMethod(
      fullMethodName = SERVICE_NAME + '/' + "Append",
      requestType = sluice.v1.AppendRequest.class,
      responseType = sluice.v1.AppendResponse.class,
      methodType = io.grpc.MethodDescriptor.MethodType.UNARY)
  public static io.grpc.MethodDescriptor<sluice.v1.AppendRequest,
      sluice.v1.AppendResponse> getAppendMethod() {
    io.grpc.MethodDescriptor<sluice.v1.AppendRequest, sluice.v1.AppendResponse> getAppendMethod;
    if ((getAppendMethod = IngestServiceGrpc.getAppendMethod) == null) {
      synchronized (IngestServiceGrpc.class) {
        if ((getAppendMethod = IngestServiceGrpc.getAppendMethod) == null) {
          IngestServiceGrpc.getAppendMethod = getAppendMethod =
              io.grpc.MethodDescriptor.<sluice.v1.AppendRequest, sluice.v1.AppendResponse>newBuilder()
              .setType(io.grpc.MethodDescriptor.MethodType.UNARY)
              .setFullMethodName(generateFullMethodName(SERVICE_NAME, "Append"))
              .setSampledToLocalTracing(true)
              .setRequestMarshaller(io.grpc.protobuf.ProtoUtils.marshaller(
                  sluice.v1.AppendRequest.getDefaultInstance()))
              .setResponseMarshaller(io.grpc.protobuf.ProtoUtils.marshaller(
                  sluice.v1.AppendResponse.getDefaultInstance()))
              .setSchemaDescriptor(new IngestServiceMethodDescriptorSupplier("Append"))
              .build();
        }
      }
    }
    return getAppendMethod;
  }

  private static volatile io.grpc.MethodDescriptor<sluice.v1.StreamRequest,
      sluice.v1.StreamResponse> getStreamMethod;

  @io.grpc.stub.annotations.RpcMethod(
      fullMethodName = SERVICE_NAME + '/' + "Stream",
      requestType = sluice.v1.StreamRequest.class,
      responseType = sluice.v1.StreamResponse.class,
      methodType = io.grpc.MethodDescriptor.MethodType.BIDI_STREAMING)
  public static io.grpc.MethodDescriptor<sluice.v1.StreamRequest,
      sluice.v1.StreamResponse> getStreamMethod() {
    io.grpc.MethodDescriptor<sluice.v1.StreamRequest, sluice.v1.StreamResponse> getStreamMethod;
    if ((getStreamMethod = IngestServiceGrpc.getStreamMethod) == null) {
      synchronized (IngestServiceGrpc.class) {
        if ((getStreamMethod = IngestServiceGrpc.getStreamMethod) == null) {
          IngestServiceGrpc.getStreamMethod = getStreamMethod =
              io.grpc.MethodDescriptor.<sluice.v1.StreamRequest, sluice.v1.StreamResponse>newBuilder()
              .setType(io.grpc.MethodDescriptor.MethodType.BIDI_STREAMING)
              .setFullMethodName(generateFullMethodName(SERVICE_NAME, "Stream"))
              .setSampledToLocalTracing(true)
              .setRequestMarshaller(io.grpc.protobuf.ProtoUtils.marshaller(
                  sluice.v1.StreamRequest.getDefaultInstance()))
              .setResponseMarshaller(io.grpc.protobuf.ProtoUtils.marshaller(
                  sluice.v1.StreamResponse.getDefaultInstance()))
              .setSchemaDescriptor(new IngestServiceMethodDescriptorSupplier("Stream"))
              .build();
        }
      }
    }
    return getStreamMethod;
  }

  private static volatile io.grpc.MethodDescriptor<sluice.v1.GetProducerRequest,
      sluice.v1.GetProducerResponse> getGetProducerMethod;

  @io.grpc.stub.annotations.RpcMethod(
      fullMethodName = SERVICE_NAME + '/' + "GetProducer",
      requestType = sluice.v1.GetProducerRequest.class,
      responseType = sluice.v1.GetProducerResponse.class,
      methodType = io.grpc.MethodDescriptor.MethodType.UNARY)
  public static io.grpc.MethodDescriptor<sluice.v1.GetProducerRequest,
      sluice.v1.GetProducerResponse> getGetProducerMethod() {
    io.grpc.MethodDescriptor<sluice.v1.GetProducerRequest, sluice.v1.GetProducerResponse> getGetProducerMethod;
    if ((getGetProducerMethod = IngestServiceGrpc.getGetProducerMethod) == null) {
      synchronized (IngestServiceGrpc.class) {
        if ((getGetProducerMethod = IngestServiceGrpc.getGetProducerMethod) == null) {
          IngestServiceGrpc.getGetProducerMethod = getGetProducerMethod =
              io.grpc.MethodDescriptor.<sluice.v1.GetProducerRequest, sluice.v1.GetProducerResponse>newBuilder()
              .setType(io.grpc.MethodDescriptor.MethodType.UNARY)
              .setFullMethodName(generateFullMethodName(SERVICE_NAME, "GetProducer"))
              .setSafe(true)
              .setSampledToLocalTracing(true)
              .setRequestMarshaller(io.grpc.protobuf.ProtoUtils.marshaller(
                  sluice.v1.GetProducerRequest.getDefaultInstance()))
              .setResponseMarshaller(io.grpc.protobuf.ProtoUtils.marshaller(
                  sluice.v1.GetProducerResponse.getDefaultInstance()))
              .setSchemaDescriptor(new IngestServiceMethodDescriptorSupplier("GetProducer"))
              .build();
        }
      }
    }
    return getGetProducerMethod;
  }

  private static volatile io.grpc.MethodDescriptor<sluice.v1.GetStreamRequest,
      sluice.v1.GetStreamResponse> getGetStreamMethod;

  @io.grpc.stub.annotations.RpcMethod(
      fullMethodName = SERVICE_NAME + '/' + "GetStream",
      requestType = sluice.v1.GetStreamRequest.class,
      responseType = sluice.v1.GetStreamResponse.class,
      methodType = io.grpc.MethodDescriptor.MethodType.UNARY)
  public static io.grpc.MethodDescriptor<sluice.v1.GetStreamRequest,
      sluice.v1.GetStreamResponse> getGetStreamMethod() {
    io.grpc.MethodDescriptor<sluice.v1.GetStreamRequest, sluice.v1.GetStreamResponse> getGetStreamMethod;
    if ((getGetStreamMethod = IngestServiceGrpc.getGetStreamMethod) == null) {
      synchronized (IngestServiceGrpc.class) {
        if ((getGetStreamMethod = IngestServiceGrpc.getGetStreamMethod) == null) {
          IngestServiceGrpc.getGetStreamMethod = getGetStreamMethod =
              io.grpc.MethodDescriptor.<sluice.v1.GetStreamRequest, sluice.v1.GetStreamResponse>newBuilder()
              .setType(io.grpc.MethodDescriptor.MethodType.UNARY)
              .setFullMethodName(generateFullMethodName(SERVICE_NAME, "GetStream"))
              .setSafe(true)
              .setSampledToLocalTracing(true)
              .setRequestMarshaller(io.grpc.protobuf.ProtoUtils.marshaller(
                  sluice.v1.GetStreamRequest.getDefaultInstance()))
              .setResponseMarshaller(io.grpc.protobuf.ProtoUtils.marshaller(
                  sluice.v1.GetStreamResponse.getDefaultInstance()))
              .setSchemaDescriptor(new IngestServiceMethodDescriptorSupplier("GetStream"))
              .build();
        }
      }
    }
    return getGetStreamMethod;
  }

  /**
   * Creates a new async stub that supports all call types for the service
   */
  public static IngestServiceStub newStub(io.grpc.Channel channel) {
    io.grpc.stub.AbstractStub.StubFactory<IngestServiceStub> factory =
      new io.grpc.stub.AbstractStub.StubFactory<IngestServiceStub>() {
        @java.lang.Override
        public IngestServiceStub newStub(io.grpc.Channel channel, io.grpc.CallOptions callOptions) {
          return new IngestServiceStub(channel, callOptions);
        }
      };
    return IngestServiceStub.newStub(factory, channel);
  }

  /**
   * Creates a new blocking-style stub that supports all types of calls on the service
   */
  public static IngestServiceBlockingV2Stub newBlockingV2Stub(
      io.grpc.Channel channel) {
    io.grpc.stub.AbstractStub.StubFactory<IngestServiceBlockingV2Stub> factory =
      new io.grpc.stub.AbstractStub.StubFactory<IngestServiceBlockingV2Stub>() {
        @java.lang.Override
        public IngestServiceBlockingV2Stub newStub(io.grpc.Channel channel, io.grpc.CallOptions callOptions) {
          return new IngestServiceBlockingV2Stub(channel, callOptions);
        }
      };
    return IngestServiceBlockingV2Stub.newStub(factory, channel);
  }

  /**
   * Creates a new blocking-style stub that supports unary and streaming output calls on the service
   */
  public static IngestServiceBlockingStub newBlockingStub(
      io.grpc.Channel channel) {
    io.grpc.stub.AbstractStub.StubFactory<IngestServiceBlockingStub> factory =
      new io.grpc.stub.AbstractStub.StubFactory<IngestServiceBlockingStub>() {
        @java.lang.Override
        public IngestServiceBlockingStub newStub(io.grpc.Channel channel, io.grpc.CallOptions callOptions) {
          return new IngestServiceBlockingStub(channel, callOptions);
        }
      };
    return IngestServiceBlockingStub.newStub(factory, channel);
  }

  /**
   * Creates a new ListenableFuture-style stub that supports unary calls on the service
   */
  public static IngestServiceFutureStub newFutureStub(
      io.grpc.Channel channel) {
    io.grpc.stub.AbstractStub.StubFactory<IngestServiceFutureStub> factory =
      new io.grpc.stub.AbstractStub.StubFactory<IngestServiceFutureStub>() {
        @java.lang.Override
        public IngestServiceFutureStub newStub(io.grpc.Channel channel, io.grpc.CallOptions callOptions) {
          return new IngestServiceFutureStub(channel, callOptions);
        }
      };
    return IngestServiceFutureStub.newStub(factory, channel);
  }

  /**
   * <pre>
   * IngestService takes rows. It is served over gRPC, gRPC-Web and Connect, on
   * the port of the HTTP API. A refusal carries an ErrorDetail; an error without
   * one came from the transport, and leaves the outcome unknown.
   * </pre>
   */
  public interface AsyncService {

    /**
     * <pre>
     * Append stores one batch, and answers once it is durable.
     * </pre>
     */
    default void append(sluice.v1.AppendRequest request,
        io.grpc.stub.StreamObserver<sluice.v1.AppendResponse> responseObserver) {
      io.grpc.stub.ServerCalls.asyncUnimplementedUnaryCall(getAppendMethod(), responseObserver);
    }

    /**
     * <pre>
     * Stream stores one producer's batches, pipelined. It needs HTTP/2.
     * The client sends Open and receives Opened. It then sends batches, within
     * the window, and the server acknowledges each in order. Any refusal ends the
     * call: the batches before it are acknowledged first, and nothing after it is
     * stored. The client ends the call by sending Close or by half-closing, and
     * the server ends it with OK once every batch has been answered.
     * After a retryable error the client opens again, with its generation, and
     * resends every unanswered batch unchanged and in order.
     * </pre>
     */
    default io.grpc.stub.StreamObserver<sluice.v1.StreamRequest> stream(
        io.grpc.stub.StreamObserver<sluice.v1.StreamResponse> responseObserver) {
      return io.grpc.stub.ServerCalls.asyncUnimplementedStreamingCall(getStreamMethod(), responseObserver);
    }

    /**
     * <pre>
     * GetProducer tells how far a producer has come. An unknown one is at zero.
     * </pre>
     */
    default void getProducer(sluice.v1.GetProducerRequest request,
        io.grpc.stub.StreamObserver<sluice.v1.GetProducerResponse> responseObserver) {
      io.grpc.stub.ServerCalls.asyncUnimplementedUnaryCall(getGetProducerMethod(), responseObserver);
    }

    /**
     * <pre>
     * GetStream gives a stream's state, schema, channels and row counts.
     * </pre>
     */
    default void getStream(sluice.v1.GetStreamRequest request,
        io.grpc.stub.StreamObserver<sluice.v1.GetStreamResponse> responseObserver) {
      io.grpc.stub.ServerCalls.asyncUnimplementedUnaryCall(getGetStreamMethod(), responseObserver);
    }
  }

  /**
   * Base class for the server implementation of the service IngestService.
   * <pre>
   * IngestService takes rows. It is served over gRPC, gRPC-Web and Connect, on
   * the port of the HTTP API. A refusal carries an ErrorDetail; an error without
   * one came from the transport, and leaves the outcome unknown.
   * </pre>
   */
  public static abstract class IngestServiceImplBase
      implements io.grpc.BindableService, AsyncService {

    @java.lang.Override public final io.grpc.ServerServiceDefinition bindService() {
      return IngestServiceGrpc.bindService(this);
    }
  }

  /**
   * A stub to allow clients to do asynchronous rpc calls to service IngestService.
   * <pre>
   * IngestService takes rows. It is served over gRPC, gRPC-Web and Connect, on
   * the port of the HTTP API. A refusal carries an ErrorDetail; an error without
   * one came from the transport, and leaves the outcome unknown.
   * </pre>
   */
  public static final class IngestServiceStub
      extends io.grpc.stub.AbstractAsyncStub<IngestServiceStub> {
    private IngestServiceStub(
        io.grpc.Channel channel, io.grpc.CallOptions callOptions) {
      super(channel, callOptions);
    }

    @java.lang.Override
    protected IngestServiceStub build(
        io.grpc.Channel channel, io.grpc.CallOptions callOptions) {
      return new IngestServiceStub(channel, callOptions);
    }

    /**
     * <pre>
     * Append stores one batch, and answers once it is durable.
     * </pre>
     */
    public void append(sluice.v1.AppendRequest request,
        io.grpc.stub.StreamObserver<sluice.v1.AppendResponse> responseObserver) {
      io.grpc.stub.ClientCalls.asyncUnaryCall(
          getChannel().newCall(getAppendMethod(), getCallOptions()), request, responseObserver);
    }

    /**
     * <pre>
     * Stream stores one producer's batches, pipelined. It needs HTTP/2.
     * The client sends Open and receives Opened. It then sends batches, within
     * the window, and the server acknowledges each in order. Any refusal ends the
     * call: the batches before it are acknowledged first, and nothing after it is
     * stored. The client ends the call by sending Close or by half-closing, and
     * the server ends it with OK once every batch has been answered.
     * After a retryable error the client opens again, with its generation, and
     * resends every unanswered batch unchanged and in order.
     * </pre>
     */
    public io.grpc.stub.StreamObserver<sluice.v1.StreamRequest> stream(
        io.grpc.stub.StreamObserver<sluice.v1.StreamResponse> responseObserver) {
      return io.grpc.stub.ClientCalls.asyncBidiStreamingCall(
          getChannel().newCall(getStreamMethod(), getCallOptions()), responseObserver);
    }

    /**
     * <pre>
     * GetProducer tells how far a producer has come. An unknown one is at zero.
     * </pre>
     */
    public void getProducer(sluice.v1.GetProducerRequest request,
        io.grpc.stub.StreamObserver<sluice.v1.GetProducerResponse> responseObserver) {
      io.grpc.stub.ClientCalls.asyncUnaryCall(
          getChannel().newCall(getGetProducerMethod(), getCallOptions()), request, responseObserver);
    }

    /**
     * <pre>
     * GetStream gives a stream's state, schema, channels and row counts.
     * </pre>
     */
    public void getStream(sluice.v1.GetStreamRequest request,
        io.grpc.stub.StreamObserver<sluice.v1.GetStreamResponse> responseObserver) {
      io.grpc.stub.ClientCalls.asyncUnaryCall(
          getChannel().newCall(getGetStreamMethod(), getCallOptions()), request, responseObserver);
    }
  }

  /**
   * A stub to allow clients to do synchronous rpc calls to service IngestService.
   * <pre>
   * IngestService takes rows. It is served over gRPC, gRPC-Web and Connect, on
   * the port of the HTTP API. A refusal carries an ErrorDetail; an error without
   * one came from the transport, and leaves the outcome unknown.
   * </pre>
   */
  public static final class IngestServiceBlockingV2Stub
      extends io.grpc.stub.AbstractBlockingStub<IngestServiceBlockingV2Stub> {
    private IngestServiceBlockingV2Stub(
        io.grpc.Channel channel, io.grpc.CallOptions callOptions) {
      super(channel, callOptions);
    }

    @java.lang.Override
    protected IngestServiceBlockingV2Stub build(
        io.grpc.Channel channel, io.grpc.CallOptions callOptions) {
      return new IngestServiceBlockingV2Stub(channel, callOptions);
    }

    /**
     * <pre>
     * Append stores one batch, and answers once it is durable.
     * </pre>
     */
    public sluice.v1.AppendResponse append(sluice.v1.AppendRequest request) throws io.grpc.StatusException {
      return io.grpc.stub.ClientCalls.blockingV2UnaryCall(
          getChannel(), getAppendMethod(), getCallOptions(), request);
    }

    /**
     * <pre>
     * Stream stores one producer's batches, pipelined. It needs HTTP/2.
     * The client sends Open and receives Opened. It then sends batches, within
     * the window, and the server acknowledges each in order. Any refusal ends the
     * call: the batches before it are acknowledged first, and nothing after it is
     * stored. The client ends the call by sending Close or by half-closing, and
     * the server ends it with OK once every batch has been answered.
     * After a retryable error the client opens again, with its generation, and
     * resends every unanswered batch unchanged and in order.
     * </pre>
     */
    @io.grpc.ExperimentalApi("https://github.com/grpc/grpc-java/issues/10918")
    public io.grpc.stub.BlockingClientCall<sluice.v1.StreamRequest, sluice.v1.StreamResponse>
        stream() {
      return io.grpc.stub.ClientCalls.blockingBidiStreamingCall(
          getChannel(), getStreamMethod(), getCallOptions());
    }

    /**
     * <pre>
     * GetProducer tells how far a producer has come. An unknown one is at zero.
     * </pre>
     */
    public sluice.v1.GetProducerResponse getProducer(sluice.v1.GetProducerRequest request) throws io.grpc.StatusException {
      return io.grpc.stub.ClientCalls.blockingV2UnaryCall(
          getChannel(), getGetProducerMethod(), getCallOptions(), request);
    }

    /**
     * <pre>
     * GetStream gives a stream's state, schema, channels and row counts.
     * </pre>
     */
    public sluice.v1.GetStreamResponse getStream(sluice.v1.GetStreamRequest request) throws io.grpc.StatusException {
      return io.grpc.stub.ClientCalls.blockingV2UnaryCall(
          getChannel(), getGetStreamMethod(), getCallOptions(), request);
    }
  }

  /**
   * A stub to allow clients to do limited synchronous rpc calls to service IngestService.
   * <pre>
   * IngestService takes rows. It is served over gRPC, gRPC-Web and Connect, on
   * the port of the HTTP API. A refusal carries an ErrorDetail; an error without
   * one came from the transport, and leaves the outcome unknown.
   * </pre>
   */
  public static final class IngestServiceBlockingStub
      extends io.grpc.stub.AbstractBlockingStub<IngestServiceBlockingStub> {
    private IngestServiceBlockingStub(
        io.grpc.Channel channel, io.grpc.CallOptions callOptions) {
      super(channel, callOptions);
    }

    @java.lang.Override
    protected IngestServiceBlockingStub build(
        io.grpc.Channel channel, io.grpc.CallOptions callOptions) {
      return new IngestServiceBlockingStub(channel, callOptions);
    }

    /**
     * <pre>
     * Append stores one batch, and answers once it is durable.
     * </pre>
     */
    public sluice.v1.AppendResponse append(sluice.v1.AppendRequest request) {
      return io.grpc.stub.ClientCalls.blockingUnaryCall(
          getChannel(), getAppendMethod(), getCallOptions(), request);
    }

    /**
     * <pre>
     * GetProducer tells how far a producer has come. An unknown one is at zero.
     * </pre>
     */
    public sluice.v1.GetProducerResponse getProducer(sluice.v1.GetProducerRequest request) {
      return io.grpc.stub.ClientCalls.blockingUnaryCall(
          getChannel(), getGetProducerMethod(), getCallOptions(), request);
    }

    /**
     * <pre>
     * GetStream gives a stream's state, schema, channels and row counts.
     * </pre>
     */
    public sluice.v1.GetStreamResponse getStream(sluice.v1.GetStreamRequest request) {
      return io.grpc.stub.ClientCalls.blockingUnaryCall(
          getChannel(), getGetStreamMethod(), getCallOptions(), request);
    }
  }

  /**
   * A stub to allow clients to do ListenableFuture-style rpc calls to service IngestService.
   * <pre>
   * IngestService takes rows. It is served over gRPC, gRPC-Web and Connect, on
   * the port of the HTTP API. A refusal carries an ErrorDetail; an error without
   * one came from the transport, and leaves the outcome unknown.
   * </pre>
   */
  public static final class IngestServiceFutureStub
      extends io.grpc.stub.AbstractFutureStub<IngestServiceFutureStub> {
    private IngestServiceFutureStub(
        io.grpc.Channel channel, io.grpc.CallOptions callOptions) {
      super(channel, callOptions);
    }

    @java.lang.Override
    protected IngestServiceFutureStub build(
        io.grpc.Channel channel, io.grpc.CallOptions callOptions) {
      return new IngestServiceFutureStub(channel, callOptions);
    }

    /**
     * <pre>
     * Append stores one batch, and answers once it is durable.
     * </pre>
     */
    public com.google.common.util.concurrent.ListenableFuture<sluice.v1.AppendResponse> append(
        sluice.v1.AppendRequest request) {
      return io.grpc.stub.ClientCalls.futureUnaryCall(
          getChannel().newCall(getAppendMethod(), getCallOptions()), request);
    }

    /**
     * <pre>
     * GetProducer tells how far a producer has come. An unknown one is at zero.
     * </pre>
     */
    public com.google.common.util.concurrent.ListenableFuture<sluice.v1.GetProducerResponse> getProducer(
        sluice.v1.GetProducerRequest request) {
      return io.grpc.stub.ClientCalls.futureUnaryCall(
          getChannel().newCall(getGetProducerMethod(), getCallOptions()), request);
    }

    /**
     * <pre>
     * GetStream gives a stream's state, schema, channels and row counts.
     * </pre>
     */
    public com.google.common.util.concurrent.ListenableFuture<sluice.v1.GetStreamResponse> getStream(
        sluice.v1.GetStreamRequest request) {
      return io.grpc.stub.ClientCalls.futureUnaryCall(
          getChannel().newCall(getGetStreamMethod(), getCallOptions()), request);
    }
  }

  private static final int METHODID_APPEND = 0;
  private static final int METHODID_GET_PRODUCER = 1;
  private static final int METHODID_GET_STREAM = 2;
  private static final int METHODID_STREAM = 3;

  private static final class MethodHandlers<Req, Resp> implements
      io.grpc.stub.ServerCalls.UnaryMethod<Req, Resp>,
      io.grpc.stub.ServerCalls.ServerStreamingMethod<Req, Resp>,
      io.grpc.stub.ServerCalls.ClientStreamingMethod<Req, Resp>,
      io.grpc.stub.ServerCalls.BidiStreamingMethod<Req, Resp> {
    private final AsyncService serviceImpl;
    private final int methodId;

    MethodHandlers(AsyncService serviceImpl, int methodId) {
      this.serviceImpl = serviceImpl;
      this.methodId = methodId;
    }

    @java.lang.Override
    @java.lang.SuppressWarnings("unchecked")
    public void invoke(Req request, io.grpc.stub.StreamObserver<Resp> responseObserver) {
      switch (methodId) {
        case METHODID_APPEND:
          serviceImpl.append((sluice.v1.AppendRequest) request,
              (io.grpc.stub.StreamObserver<sluice.v1.AppendResponse>) responseObserver);
          break;
        case METHODID_GET_PRODUCER:
          serviceImpl.getProducer((sluice.v1.GetProducerRequest) request,
              (io.grpc.stub.StreamObserver<sluice.v1.GetProducerResponse>) responseObserver);
          break;
        case METHODID_GET_STREAM:
          serviceImpl.getStream((sluice.v1.GetStreamRequest) request,
              (io.grpc.stub.StreamObserver<sluice.v1.GetStreamResponse>) responseObserver);
          break;
        default:
          throw new AssertionError();
      }
    }

    @java.lang.Override
    @java.lang.SuppressWarnings("unchecked")
    public io.grpc.stub.StreamObserver<Req> invoke(
        io.grpc.stub.StreamObserver<Resp> responseObserver) {
      switch (methodId) {
        case METHODID_STREAM:
          return (io.grpc.stub.StreamObserver<Req>) serviceImpl.stream(
              (io.grpc.stub.StreamObserver<sluice.v1.StreamResponse>) responseObserver);
        default:
          throw new AssertionError();
      }
    }
  }

  public static final io.grpc.ServerServiceDefinition bindService(AsyncService service) {
    return io.grpc.ServerServiceDefinition.builder(getServiceDescriptor())
        .addMethod(
          getAppendMethod(),
          io.grpc.stub.ServerCalls.asyncUnaryCall(
            new MethodHandlers<
              sluice.v1.AppendRequest,
              sluice.v1.AppendResponse>(
                service, METHODID_APPEND)))
        .addMethod(
          getStreamMethod(),
          io.grpc.stub.ServerCalls.asyncBidiStreamingCall(
            new MethodHandlers<
              sluice.v1.StreamRequest,
              sluice.v1.StreamResponse>(
                service, METHODID_STREAM)))
        .addMethod(
          getGetProducerMethod(),
          io.grpc.stub.ServerCalls.asyncUnaryCall(
            new MethodHandlers<
              sluice.v1.GetProducerRequest,
              sluice.v1.GetProducerResponse>(
                service, METHODID_GET_PRODUCER)))
        .addMethod(
          getGetStreamMethod(),
          io.grpc.stub.ServerCalls.asyncUnaryCall(
            new MethodHandlers<
              sluice.v1.GetStreamRequest,
              sluice.v1.GetStreamResponse>(
                service, METHODID_GET_STREAM)))
        .build();
  }

  private static abstract class IngestServiceBaseDescriptorSupplier
      implements io.grpc.protobuf.ProtoFileDescriptorSupplier, io.grpc.protobuf.ProtoServiceDescriptorSupplier {
    IngestServiceBaseDescriptorSupplier() {}

    @java.lang.Override
    public com.google.protobuf.Descriptors.FileDescriptor getFileDescriptor() {
      return sluice.v1.Ingest.getDescriptor();
    }

    @java.lang.Override
    public com.google.protobuf.Descriptors.ServiceDescriptor getServiceDescriptor() {
      return getFileDescriptor().findServiceByName("IngestService");
    }
  }

  private static final class IngestServiceFileDescriptorSupplier
      extends IngestServiceBaseDescriptorSupplier {
    IngestServiceFileDescriptorSupplier() {}
  }

  private static final class IngestServiceMethodDescriptorSupplier
      extends IngestServiceBaseDescriptorSupplier
      implements io.grpc.protobuf.ProtoMethodDescriptorSupplier {
    private final java.lang.String methodName;

    IngestServiceMethodDescriptorSupplier(java.lang.String methodName) {
      this.methodName = methodName;
    }

    @java.lang.Override
    public com.google.protobuf.Descriptors.MethodDescriptor getMethodDescriptor() {
      return getServiceDescriptor().findMethodByName(methodName);
    }
  }

  private static volatile io.grpc.ServiceDescriptor serviceDescriptor;

  public static io.grpc.ServiceDescriptor getServiceDescriptor() {
    io.grpc.ServiceDescriptor result = serviceDescriptor;
    if (result == null) {
      synchronized (IngestServiceGrpc.class) {
        result = serviceDescriptor;
        if (result == null) {
          serviceDescriptor = result = io.grpc.ServiceDescriptor.newBuilder(SERVICE_NAME)
              .setSchemaDescriptor(new IngestServiceFileDescriptorSupplier())
              .addMethod(getAppendMethod())
              .addMethod(getStreamMethod())
              .addMethod(getGetProducerMethod())
              .addMethod(getGetStreamMethod())
              .build();
        }
      }
    }
    return result;
  }
}
