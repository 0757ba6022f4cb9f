// A TEST DOUBLE of CNRT 4's header, and none of the vendor's: only what offline/board calls.
#pragma once

#include <stddef.h>
#include <stdint.h>

extern "C" {

enum cnrtRet_t : int { CNRT_RET_SUCCESS = 0 };
enum cnrtCoreVersion_t : int { CNRT_MLU270 = 5, CNRT_MLU220 = 6 };
enum cnrtMemTransDir_t { CNRT_MEM_TRANS_DIR_HOST2DEV = 0, CNRT_MEM_TRANS_DIR_DEV2HOST = 2 };
enum cnrtDataType_t {
  CNRT_INVALID = 0,
  CNRT_FLOAT16 = 0x12,
  CNRT_FLOAT32 = 0x13,
  CNRT_INT8 = 0x21,
  CNRT_INT16 = 0x22,
  CNRT_INT32 = 0x23,
  CNRT_INT64 = 0x24,
  CNRT_UINT8 = 0x31,
  CNRT_BOOL = 0x61,
};

struct cnrtDeviceInfo_t {
  char device_name[64];
  cnrtCoreVersion_t core_version;
  int core_num;
};

typedef uint64_t cnrtDev_t;
typedef struct cnrtModel* cnrtModel_t;
typedef struct cnrtFunction* cnrtFunction_t;
typedef struct cnrtRuntimeContext* cnrtRuntimeContext_t;
typedef struct cnrtQueue* cnrtQueue_t;

const char* cnrtGetErrorStr(cnrtRet_t);
cnrtRet_t cnrtInit(unsigned flags);
void cnrtDestroy();

cnrtRet_t cnrtGetDeviceCount(unsigned*);
cnrtRet_t cnrtGetDeviceHandle(cnrtDev_t*, int ordinal);
cnrtRet_t cnrtGetDeviceInfo(cnrtDeviceInfo_t*, int ordinal);
cnrtRet_t cnrtSetCurrentDevice(cnrtDev_t);
cnrtRet_t cnrtSetDeviceFlag(unsigned flag);

cnrtRet_t cnrtLoadModel(cnrtModel_t*, const char* path);
cnrtRet_t cnrtQueryCoreVersion(cnrtModel_t, cnrtCoreVersion_t*);
cnrtRet_t cnrtQueryModelParallelism(cnrtModel_t, int*);
cnrtRet_t cnrtGetFunctionNumber(cnrtModel_t, int*);
cnrtRet_t cnrtUnloadModel(cnrtModel_t);

cnrtRet_t cnrtCreateFunction(cnrtFunction_t*);
cnrtRet_t cnrtExtractFunction(cnrtFunction_t*, cnrtModel_t, const char* name);
cnrtRet_t cnrtGetInputDataSize(int64_t**, int* count, cnrtFunction_t);
cnrtRet_t cnrtGetOutputDataSize(int64_t**, int* count, cnrtFunction_t);
cnrtRet_t cnrtGetInputDataType(cnrtDataType_t**, int* count, cnrtFunction_t);
cnrtRet_t cnrtGetOutputDataType(cnrtDataType_t**, int* count, cnrtFunction_t);
cnrtRet_t cnrtGetInputDataShape(int**, int* rank, int index, cnrtFunction_t);
cnrtRet_t cnrtGetOutputDataShape(int**, int* rank, int index, cnrtFunction_t);
cnrtRet_t cnrtDestroyFunction(cnrtFunction_t);

cnrtRet_t cnrtCreateRuntimeContext(cnrtRuntimeContext_t*, cnrtFunction_t, void* extra);
cnrtRet_t cnrtSetRuntimeContextDeviceId(cnrtRuntimeContext_t, int ordinal);
cnrtRet_t cnrtInitRuntimeContext(cnrtRuntimeContext_t, void* extra);
cnrtRet_t cnrtRuntimeContextCreateQueue(cnrtRuntimeContext_t, cnrtQueue_t*);
cnrtRet_t cnrtInvokeRuntimeContext(cnrtRuntimeContext_t, void** buffers, cnrtQueue_t, void* extra);
cnrtRet_t cnrtSyncQueue(cnrtQueue_t);
cnrtRet_t cnrtDestroyQueue(cnrtQueue_t);
cnrtRet_t cnrtDestroyRuntimeContext(cnrtRuntimeContext_t);

cnrtRet_t cnrtMalloc(void**, size_t bytes);
cnrtRet_t cnrtMemcpy(void* destination, void* source, size_t bytes, cnrtMemTransDir_t);
cnrtRet_t cnrtFree(void*);
}
