; What runs a kernel for XLA on a CPU, without ever entering Python.
;
; The structures are those of xla/ffi/api/c_api.h, version 0.3, which jaxlib ships. Each begins with
; its size and a chain of extensions. No thread waits for another: each takes vectors until none are
; left, and the last to finish tells XLA. So a busy pool cannot make a call hang.

%List = type { i64, ptr, i64, ptr, ptr }
%Frame = type { i64, ptr, ptr, ptr, i32, %List, %List, { i64, ptr, i64, ptr, ptr, ptr }, ptr }
%Buffer = type { i64, ptr, i32, ptr }
%Version = type { i64, ptr, i32, i32 }
%Extension = type { i64, i32, ptr, ptr }
%Metadata = type { i64, %Version, i32 }
%Api = type { i64, ptr, %Version, ptr, [16 x ptr] }
%Call = type { i64, ptr, ptr, i64, ptr }
; api, kernel, future, next vector, vectors, vectors a turn, workers left, interrupts, buffers
%Job = type { ptr, ptr, ptr, i64, i64, i64, i64, i32, [0 x ptr] }

@jaxbandit_interrupts = global i32 0
@jaxbandit_next_handler = global ptr null
@interrupted = private constant [22 x i8] c"interrupted by Ctrl-C\00"

declare ptr @malloc(i64)
declare void @free(ptr)

; Every kernel that is running gives up, and Python hears of the signal as usual.
define void @jaxbandit_on_signal(i32 %signal) {
  atomicrmw add ptr @jaxbandit_interrupts, i32 1 seq_cst
  %next = load ptr, ptr @jaxbandit_next_handler
  call void %next(i32 %signal)
  ret void
}

; Call the API's function at `index` with up to three arguments, which stay in `call`.
define private ptr @ask(ptr %api, i64 %index, ptr %first, ptr %second, ptr %third, ptr %call) {
  store %Call { i64 40, ptr null, ptr null, i64 0, ptr null }, ptr %call
  %at2 = getelementptr ptr, ptr %call, i64 2
  store ptr %first, ptr %at2
  %at3 = getelementptr ptr, ptr %call, i64 3
  store ptr %second, ptr %at3
  %at4 = getelementptr ptr, ptr %call, i64 4
  store ptr %third, ptr %at4
  %place = getelementptr %Api, ptr %api, i64 0, i32 4, i64 %index
  %function = load ptr, ptr %place
  %error = call ptr %function(ptr %call)
  ret ptr %error
}

define private void @work(ptr %job) {
entry:
  %call = alloca %Call
  %kernel.at = getelementptr %Job, ptr %job, i64 0, i32 1
  %kernel = load ptr, ptr %kernel.at
  %next = getelementptr %Job, ptr %job, i64 0, i32 3
  %vectors.at = getelementptr %Job, ptr %job, i64 0, i32 4
  %vectors = load i64, ptr %vectors.at
  %turn.at = getelementptr %Job, ptr %job, i64 0, i32 5
  %turn = load i64, ptr %turn.at
  %before.at = getelementptr %Job, ptr %job, i64 0, i32 7
  %before = load i32, ptr %before.at
  %buffers = getelementptr %Job, ptr %job, i64 0, i32 8
  br label %take
take:
  %first = atomicrmw add ptr %next, i64 %turn monotonic
  %some = icmp ult i64 %first, %vectors
  %now = load volatile i32, ptr @jaxbandit_interrupts
  %calm = icmp eq i32 %now, %before
  %again = and i1 %some, %calm
  br i1 %again, label %run, label %leave
run:
  %beyond = add i64 %first, %turn
  %fits = icmp ult i64 %beyond, %vectors
  %end = select i1 %fits, i64 %beyond, i64 %vectors
  call void %kernel(ptr %buffers, i64 %first, i64 %end, ptr @jaxbandit_interrupts, i32 %before)
  br label %take
leave:
  %left.at = getelementptr %Job, ptr %job, i64 0, i32 6
  %left = atomicrmw sub ptr %left.at, i64 1 acq_rel
  %is.last = icmp eq i64 %left, 1
  br i1 %is.last, label %finish, label %done
finish:
  %api = load ptr, ptr %job
  %future.at = getelementptr %Job, ptr %job, i64 0, i32 2
  %future = load ptr, ptr %future.at
  call void @free(ptr %job)
  %after = load volatile i32, ptr @jaxbandit_interrupts
  %whole = icmp eq i32 %after, %before
  br i1 %whole, label %succeed, label %fail
succeed:
  ; Future_SetAvailable
  call ptr @ask(ptr %api, i64 14, ptr %future, ptr null, ptr null, ptr %call)
  br label %done
fail:
  ; Error_Create with the code CANCELLED, then Future_SetError
  %error = call ptr @ask(ptr %api, i64 0, ptr @interrupted, ptr inttoptr (i64 1 to ptr), ptr null, ptr %call)
  call ptr @ask(ptr %api, i64 15, ptr %future, ptr %error, ptr null, ptr %call)
  br label %done
done:
  ret void
}

; Copy the addresses of a list of buffers, and return the place after them.
define private ptr @copy(ptr %list, ptr %start) {
entry:
  %size.at = getelementptr %List, ptr %list, i64 0, i32 2
  %size = load i64, ptr %size.at
  %buffers.at = getelementptr %List, ptr %list, i64 0, i32 4
  %buffers = load ptr, ptr %buffers.at
  br label %each
each:
  %index = phi i64 [0, %entry], [%following, %each]
  %buffer.at = getelementptr ptr, ptr %buffers, i64 %index
  %buffer = load ptr, ptr %buffer.at
  %data.at = getelementptr %Buffer, ptr %buffer, i64 0, i32 3
  %data = load ptr, ptr %data.at
  %target = getelementptr ptr, ptr %start, i64 %index
  store ptr %data, ptr %target
  %following = add i64 %index, 1
  %more = icmp ult i64 %following, %size
  br i1 %more, label %each, label %done
done:
  %after = getelementptr ptr, ptr %start, i64 %size
  ret ptr %after
}

; The first buffer ends with the vectors, those of a turn, and the threads that are wanted.
define ptr @jaxbandit_run(ptr %frame, ptr %kernel, i64 %rank, i64 %count) {
entry:
  %call = alloca %Call
  %pool = alloca i64
  %extension.at = getelementptr %Frame, ptr %frame, i64 0, i32 1
  %extension = load ptr, ptr %extension.at
  %extended = icmp ne ptr %extension, null
  br i1 %extended, label %inspect, label %start
inspect:
  %kind.at = getelementptr %Extension, ptr %extension, i64 0, i32 1
  %kind = load i32, ptr %kind.at
  %asks = icmp eq i32 %kind, 1
  br i1 %asks, label %describe, label %start
describe:
  %metadata.at = getelementptr %Extension, ptr %extension, i64 0, i32 3
  %metadata = load ptr, ptr %metadata.at
  %version = getelementptr %Metadata, ptr %metadata, i64 0, i32 1
  store %Version { i64 24, ptr null, i32 0, i32 3 }, ptr %version
  %traits = getelementptr %Metadata, ptr %metadata, i64 0, i32 2
  store i32 0, ptr %traits
  ret ptr null
start:
  %api.at = getelementptr %Frame, ptr %frame, i64 0, i32 2
  %api = load ptr, ptr %api.at
  %context.at = getelementptr %Frame, ptr %frame, i64 0, i32 3
  %context = load ptr, ptr %context.at
  %end = getelementptr %Job, ptr null, i64 0, i32 8, i64 %count
  %bytes = ptrtoint ptr %end to i64
  %job = call ptr @malloc(i64 %bytes)
  %buffers = getelementptr %Job, ptr %job, i64 0, i32 8
  %operands = getelementptr %Frame, ptr %frame, i64 0, i32 5
  %rest = call ptr @copy(ptr %operands, ptr %buffers)
  %outputs = getelementptr %Frame, ptr %frame, i64 0, i32 6
  call ptr @copy(ptr %outputs, ptr %rest)
  %lengths = load ptr, ptr %buffers
  %plan.at = getelementptr i32, ptr %lengths, i64 %rank
  %short = load <3 x i32>, ptr %plan.at, align 4
  %plan = zext <3 x i32> %short to <3 x i64>
  %vectors = extractelement <3 x i64> %plan, i32 0
  %turn = extractelement <3 x i64> %plan, i32 1
  %wanted = extractelement <3 x i64> %plan, i32 2
  ; ThreadPool_NumThreads, which fails if there is no pool
  store i64 1, ptr %pool
  %absent = call ptr @ask(ptr %api, i64 12, ptr %context, ptr %pool, ptr null, ptr %call)
  %failed = icmp ne ptr %absent, null
  br i1 %failed, label %forget, label %fill
forget:
  ; Error_Destroy
  call ptr @ask(ptr %api, i64 2, ptr %absent, ptr null, ptr null, ptr %call)
  br label %fill
fill:
  %offered = load i64, ptr %pool
  %fewer = icmp ult i64 %offered, %wanted
  %workers = select i1 %fewer, i64 %offered, i64 %wanted
  ; Future_Create
  call ptr @ask(ptr %api, i64 13, ptr null, ptr null, ptr null, ptr %call)
  %made = getelementptr %Call, ptr %call, i64 0, i32 2
  %future = load ptr, ptr %made
  %future.at = getelementptr %Frame, ptr %frame, i64 0, i32 8
  store ptr %future, ptr %future.at
  %interrupts = load volatile i32, ptr @jaxbandit_interrupts
  %with0 = insertvalue %Job zeroinitializer, ptr %api, 0
  %with1 = insertvalue %Job %with0, ptr %kernel, 1
  %with2 = insertvalue %Job %with1, ptr %future, 2
  %with4 = insertvalue %Job %with2, i64 %vectors, 4
  %with5 = insertvalue %Job %with4, i64 %turn, 5
  %with6 = insertvalue %Job %with5, i64 %workers, 6
  %with7 = insertvalue %Job %with6, i32 %interrupts, 7
  store %Job %with7, ptr %job
  br label %more
more:
  %started = phi i64 [1, %fill], [%another, %help]
  %lacking = icmp ult i64 %started, %workers
  br i1 %lacking, label %help, label %own
help:
  ; ThreadPool_Schedule
  call ptr @ask(ptr %api, i64 11, ptr %context, ptr @work, ptr %job, ptr %call)
  %another = add i64 %started, 1
  br label %more
own:
  call void @work(ptr %job)
  ret ptr null
}
